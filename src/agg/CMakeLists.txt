netfold_layer(agg
  USES nf_server nf_xdp
  SOURCES admission.c aggregator.c dataplane.c load.c metrics.c registration.c requests.c subnets.c
          view.c worker.c)
