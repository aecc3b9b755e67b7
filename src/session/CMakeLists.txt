netfold_layer(session
  USES nf_plan OpenSSL::Crypto m
  SOURCES attempt.c blob.c codec.c gathering.c json.c message.c peers.c pmtud.c reconnect.c
          rendezvous_server.c schema.c)
