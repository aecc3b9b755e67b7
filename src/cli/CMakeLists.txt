netfold_layer(cli
  USES nf_apps nf_bench nf_evaluate nf_lab nf_sim nf_draw
  SOURCES agg.c bench.c cli.c compare.c controller.c daemon.c doctor.c examination.c exec.c infer.c
          infer_sweep.c keygen.c keys.c lab.c nccl_settings.c network.c optics.c optics_schedule.c
          plan.c prefix.c reduce.c run.c serving.c sim.c simulate.c status.c stubs.c tensors.c
          token.c tool.c topo.c)
if(XXHASH_FOUND AND ISAL_FOUND)
  target_sources(nf_cli PRIVATE ec.c)
endif()
if(XXHASH_FOUND)
  target_sources(nf_cli PRIVATE count.c sketch.c)
endif()

add_executable(netfold-program main.c)
target_link_libraries(netfold-program PRIVATE nf_cli)
set_target_properties(netfold-program PROPERTIES OUTPUT_NAME netfold)
