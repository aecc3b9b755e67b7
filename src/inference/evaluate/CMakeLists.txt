netfold_layer(evaluate
  USES nf_runner nf_api
  SOURCES curves.c sweep.c timing.c)
