netfold_layer(check
  USES nf_trace nf_plan m
  SOURCES capacity.c check.c replay.c rules.c schedule.c score.c traffic.c)
