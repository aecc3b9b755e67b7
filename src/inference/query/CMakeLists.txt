netfold_layer(query
  USES nf_channel nf_crypto nf_transport
  SOURCES client.c datagram.c message.c values.c)
