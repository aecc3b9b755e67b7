netfold_layer(channel
  USES nf_net nf_session OpenSSL::SSL
  SOURCES connection.c dialer.c handover.c key.c loop.c mux.c rendezvous.c rpc.c tls.c)
