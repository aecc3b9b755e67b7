netfold_layer(server
  USES nf_daemon nf_query nf_model
  SOURCES request_table.c dispatcher.c server.c registry.c)
