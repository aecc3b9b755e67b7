netfold_layer(cli
  USES nf_apps nf_bench nf_doctor nf_evaluate nf_lab nf_sim nf_draw
  SOURCES agg.c bench.c cli.c compare.c controller.c daemon.c doctor.c exec.c
          infer.c infer_sweep.c keygen.c keys.c lab.c network.c optics.c
          optics_schedule.c plan.c reduce.c run.c serving.c sim.c simulate.c
          status.c status_text.c tensors.c tensors_text.c token.c tool.c topo.c stubs.c)
if(XXHASH_FOUND AND ISAL_FOUND)
  target_sources(nf_cli PRIVATE ec.c)
endif()
if(XXHASH_FOUND)
  target_sources(nf_cli PRIVATE count.c sketch.c)
endif()

set(scripts ${CMAKE_CURRENT_SOURCE_DIR}/completion)
set_source_files_properties(completion.c PROPERTIES COMPILE_OPTIONS -fno-lto
  COMPILE_DEFINITIONS NF_SCRIPT_FOLDER="${scripts}"
  OBJECT_DEPENDS "${scripts}/netfold.bash;${scripts}/netfold.zsh")

add_executable(netfold-program completion.c main.c)
target_link_libraries(netfold-program PRIVATE nf_cli)
set_target_properties(netfold-program PROPERTIES OUTPUT_NAME netfold)
