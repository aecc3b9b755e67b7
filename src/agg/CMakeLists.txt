netfold_layer(agg
  USES nf_server nf_xdp
  SOURCES admission.c aggregator.c dataplane.c metrics.c registration.c requests.c subnets.c
          worker.c)
