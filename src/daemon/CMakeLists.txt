netfold_layer(daemon
  USES nf_channel nf_util PkgConfig::LIBEVENT
  SOURCES daemon.c event_log.c token.c web.c)
