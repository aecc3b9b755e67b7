netfold_layer(trace
  USES nf_topo
  SOURCES gavel.c placement.c training.c workload.c)
