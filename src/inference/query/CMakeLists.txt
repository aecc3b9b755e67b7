netfold_layer(query
  USES nf_channel nf_transport
  SOURCES client.c datagram.c message.c)
