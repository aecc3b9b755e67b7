netfold_layer(doctor
  USES nf_client nf_util m
  SOURCES checks.c doctor.c edges.c interfaces.c job.c job_report.c model.c nat.c offloads.c
          path_mtu.c path_survey.c round_trip.c status.c streams.c tcp_path.c)
