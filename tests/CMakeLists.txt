pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_library(test_support STATIC support/control.c support/lossless_reference.c support/trace.c)
target_include_directories(test_support PUBLIC . unit)
target_link_libraries(test_support PUBLIC nf_channel nf_sim nf_util PkgConfig::CMOCKA)

set(unit_tests
  agg/test_xdp.c
  agg/test_xdp_filter.c
  agg/test_xdp_loading.c
  base/test_readers.c
  base/test_utf8.c
  channel/test_connection.c
  channel/test_multiplexing.c
  client/test_api.c
  client/test_api_joining.c
  client/test_api_quantize.c
  client/test_api_sparse.c
  client/test_api_tasks.c
  client/test_collectives.c
  client/test_requests.c
  client/test_track.c
  inference/test_matrix.c
  inference/test_queries.c
  nccl/test_nccl_records.c
  nccl/test_nccl_stripes.c
  plan/test_deploy.c
  plan/test_plan.c
  plan/test_shards.c
  proto/test_black_hole.c
  proto/test_bundle.c
  proto/test_calibration.c
  proto/test_duplex.c
  proto/test_compression.c
  proto/test_congestion.c
  proto/test_direct.c
  proto/test_fragments.c
  proto/test_lane_probe.c
  proto/test_mirror.c
  proto/test_node.c
  proto/test_path_meter.c
  proto/test_path_test.c
  proto/test_rank.c
  proto/test_sealer.c
  reduce/test_kernels.c
  reduce/test_lossless.c
  reduce/test_precision.c
  reduce/test_quantized.c
  session/test_codec.c
  session/test_isolation.c
  session/test_messages_page.c
  session/test_paths.c
  session/test_rails.c
  session/test_relaying.c
  session/test_scale.c
  session/test_survey_scale.c
  session/test_traces.c
  session/test_verdict.c
  tools/test_bench_reference.c
  tools/test_doctor_model.c
  tools/test_sim.c
  tools/test_sim_congestion.c
  tools/test_sim_duplex.c
  transport/test_shm.c
  transport/test_tcp.c
  transport/test_udp.c
)
foreach(source ${unit_tests})
  cmake_path(GET source STEM name)
  add_executable(${name} unit/${source})
  target_include_directories(${name} PRIVATE unit)
  target_link_libraries(${name} PRIVATE test_support nf_apps nf_lab nf_sim nf_planner PkgConfig::CMOCKA m)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
endforeach()
add_library(xdp_rig OBJECT unit/agg/xdp_rig.c)
target_link_libraries(xdp_rig PRIVATE test_support nf_lab)
foreach(name test_xdp test_xdp_filter test_xdp_loading)
  target_link_libraries(${name} PRIVATE xdp_rig)
endforeach()
target_compile_definitions(test_messages_page PRIVATE PAGE="${PROJECT_SOURCE_DIR}/docs/protocol.md")
target_link_libraries(test_bench_reference PRIVATE nf_bench)
target_link_libraries(test_doctor_model PRIVATE nf_doctor)
target_sources(test_nccl_records PRIVATE ../nccl/net_records.c ../nccl/net_tcp.c)
target_link_libraries(test_queries PRIVATE nf_server)
target_link_options(test_codec PRIVATE -Wl,--wrap=malloc,--wrap=calloc)

if(NOT XXHASH_FOUND)
  message(STATUS "Left out the fuzzer, for want of libxxhash")
  return()
endif()
add_executable(fuzzer fuzz/checkpoints.c
               fuzz/daemons.c fuzz/files.c fuzz/lossless.c fuzz/main.c fuzz/messages.c
               fuzz/packets.c fuzz/queries.c fuzz/sealer.c fuzz/session.c fuzz/stream.c
               fuzz/logs.c)
target_link_libraries(fuzzer PRIVATE test_support nf_cli)
set_target_properties(fuzzer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
if(NETFOLD_SANITIZE MATCHES fuzzer)
  target_compile_definitions(fuzzer PRIVATE WITH_LIBFUZZER)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
