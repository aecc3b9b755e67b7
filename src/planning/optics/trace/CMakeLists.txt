netfold_layer(trace
  USES nf_topo
  SOURCES placement.c training.c workload.c)
