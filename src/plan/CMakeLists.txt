netfold_layer(plan
  USES nf_proto PkgConfig::JANSSON
  SOURCES deploy.c limits.c shards.c stored.c trees.c)
