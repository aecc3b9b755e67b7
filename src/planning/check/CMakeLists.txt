netfold_layer(check
  USES nf_trace nf_plan m
  SOURCES check.c capacity.c replay.c rules.c schedule.c score.c traffic.c)
