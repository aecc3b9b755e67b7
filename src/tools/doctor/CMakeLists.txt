netfold_layer(doctor
  USES nf_client nf_util
  SOURCES doctor.c path_mtu.c status.c)
