netfold_layer(channel
  USES nf_net nf_session OpenSSL::SSL
  SOURCES connection.c dialer.c handover.c key.c loop.c mux.c relay.c rendezvous.c rpc.c tls.c)
