netfold_layer(xdp
  USES nf_transport nf_util
  SOURCES lane.c stubs.c)
netfold_loads(nf_xdp BPF bpf)

if(BPF_FOUND)
  target_sources(nf_xdp PRIVATE loader.c)
  set(program ${CMAKE_CURRENT_BINARY_DIR}/program.bpf.o)
  list(TRANSFORM CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES PREPEND -idirafter OUTPUT_VARIABLE system)
  list(TRANSFORM BPF_INCLUDE_DIRS PREPEND -idirafter OUTPUT_VARIABLE libbpf)
  add_custom_command(
    OUTPUT ${program} DEPENDS bpf/program.c DEPFILE ${program}.d
    COMMAND ${CLANG} @${CMAKE_CURRENT_SOURCE_DIR}/bpf/compile_flags.txt ${system} ${libbpf}
            -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include -MD -MF ${program}.d
            $<$<BOOL:${NETFOLD_WERROR}>:-Werror> -c ${CMAKE_CURRENT_SOURCE_DIR}/bpf/program.c
            -o ${program}
    COMMAND_EXPAND_LISTS)
  # It includes the program by assembly, which link-time optimisation would lose.
  set_source_files_properties(loader.c PROPERTIES OBJECT_DEPENDS ${program} COMPILE_OPTIONS -fno-lto
                              COMPILE_DEFINITIONS NF_XDP_PROGRAM="${program}")
endif()
