netfold_layer(doctor
  USES nf_client nf_util
  SOURCES checks.c doctor.c interfaces.c nat.c offloads.c path_mtu.c round_trip.c status.c tcp_path.c)
