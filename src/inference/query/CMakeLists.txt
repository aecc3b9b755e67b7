netfold_layer(query
  USES nf_channel nf_transport
  SOURCES asker.c datagram.c parcel.c)
