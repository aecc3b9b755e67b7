netfold_layer(bench
  USES nf_api nf_apps m
  SOURCES data_file.c measure.c reference.c sparse_input.c sweep.c)
