netfold_layer(bench
  USES nf_api
  SOURCES measure.c sparse_input.c sweep.c)
