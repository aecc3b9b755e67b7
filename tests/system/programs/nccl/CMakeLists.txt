# Programs that stand in for NCCL. They reach the plugin through dlopen alone.
add_library(nccl-loader STATIC EXCLUDE_FROM_ALL loader.c)
target_include_directories(nccl-loader PUBLIC ${PROJECT_SOURCE_DIR}/nccl)
target_compile_definitions(nccl-loader PRIVATE PLUGIN_PATH="$<TARGET_FILE:nccl-net-netfold>")
target_link_libraries(nccl-loader PUBLIC nf_base m)

# Each is made of the files whose names start with its own. Benchmarks use them too.
foreach(name collnet net tuner)
  file(GLOB sources CONFIGURE_DEPENDS ${name}*.c)
  if(sources)
    add_executable(nccl-${name} ${sources})
    target_link_libraries(nccl-${name} PRIVATE nccl-loader)
    set_target_properties(nccl-${name} PROPERTIES EXCLUDE_FROM_ALL $<NOT:$<BOOL:${NETFOLD_TESTS}>>
                          RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    add_dependencies(nccl-${name} nccl-net-netfold)
    add_dependencies(bench-programs nccl-${name})
  endif()
endforeach()
