netfold_layer(daemon
  USES nf_channel nf_util PkgConfig::LIBEVENT
  SOURCES daemon.c journal.c token.c web.c)
