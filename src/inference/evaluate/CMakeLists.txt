netfold_layer(evaluate
  USES nf_model nf_api
  SOURCES curves.c sweep.c timing.c)
