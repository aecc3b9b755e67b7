netfold_layer(optics
  USES nf_planner nf_channel
  SOURCES driver.c exact.c fabric.c joint.c mip.c policies.c rates.c schedule_writer.c scpi.c
          steiner.c stretch.c timeline.c turns.c wiring.c)
netfold_loads(nf_optics CBC CbcSolver)
