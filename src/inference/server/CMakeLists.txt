netfold_layer(server
  USES nf_daemon nf_runner
  SOURCES cookies.c dispatcher.c registry.c request_table.c server.c)
