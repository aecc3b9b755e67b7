netfold_layer(net
  USES nf_proto
  SOURCES address.c host_id.c interface.c poller.c socket.c)
