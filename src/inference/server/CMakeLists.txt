netfold_layer(server
  USES nf_daemon nf_query nf_model
  SOURCES cases.c desk.c server.c shelf.c)
