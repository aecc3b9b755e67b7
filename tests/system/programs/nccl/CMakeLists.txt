# Programs that stand in for NCCL. They reach the plugin through dlopen alone.
add_library(nccl-loader STATIC EXCLUDE_FROM_ALL loader.c)
target_include_directories(nccl-loader PUBLIC ${PROJECT_SOURCE_DIR}/nccl)
target_compile_definitions(nccl-loader PRIVATE PLUGIN_PATH="$<TARGET_FILE:nccl-net-netfold>")
target_link_libraries(nccl-loader PUBLIC nf_base m)

# Benchmarks use these programs too.
function(netfold_nccl_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE nccl-loader)
  set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL $<NOT:$<BOOL:${NETFOLD_TESTS}>>
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(${name} nccl-net-netfold)
  add_dependencies(bench-programs ${name})
endfunction()

netfold_nccl_program(nccl-collnet collnet.c collnet_patterns.c collnet_plugin.c collnet_proxy.c)
netfold_nccl_program(nccl-net net.c net_cases.c net_hosts.c net_plugin.c)
set_target_properties(nccl-net PROPERTIES ENABLE_EXPORTS ON) # for its sched_getaffinity()
netfold_nccl_program(nccl-tuner tuner.c)
