netfold_layer(daemon
  USES nf_channel nf_util PkgConfig::LIBEVENT
  SOURCES daemon.c event_log.c job_record.c job_view.c token.c web.c)
