netfold_layer(channel
  USES nf_net OpenSSL::SSL PkgConfig::JANSSON
  SOURCES attempt.c call.c hub.c key.c link.c meeting.c message.c operators.c stream.c tether.c
          tls.c)
