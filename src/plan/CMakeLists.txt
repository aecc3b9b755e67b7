netfold_layer(plan
  USES nf_proto PkgConfig::JANSSON
  SOURCES deploy.c limits.c stored.c trees.c)
