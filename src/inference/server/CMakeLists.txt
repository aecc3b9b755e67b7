netfold_layer(server
  USES nf_daemon nf_query nf_model
  SOURCES dispatcher.c registry.c request_table.c server.c)
