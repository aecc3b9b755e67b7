# Without one of these libraries, the files that need it are left out.
set(NETFOLD_LEFT_OUT "kernels|main")
macro(netfold_optional name module files what)
  pkg_check_modules(${name} IMPORTED_TARGET ${module})
  if(NOT ${name}_FOUND)
    message(STATUS "Left out ${what}, for want of ${module}")
    string(APPEND NETFOLD_LEFT_OUT "|${files}")
  endif()
endmacro()

netfold_optional(YAML yaml-0.1 "document|read_yaml" "topologies in YAML")
netfold_optional(XML libxml-2.0 read_graphml "topologies in GraphML")
netfold_optional(CLP clp "planner/[^w][a-z]*" "the planner")
netfold_optional(CBC cbc "" "the policy milp")
netfold_optional(XXHASH libxxhash "ec|shards[a-z_]*|manifest|count|keyset|sketch[a-z_]*"
                 "netfold count, sketch and ec")
netfold_optional(ISAL libisal "ec|shards[a-z_]*" "netfold ec")
netfold_optional(PCAP libpcap "" "reading packet captures")
netfold_optional(PROTOBUF libprotobuf-c "onnx[a-z_]*" "reading models")

# ONNX's schema becomes C when the build is configured, so that the linters find it too.
find_program(PROTOC protoc-c)
find_file(ONNX_SCHEMA onnx/onnx.proto)
if(PROTOBUF_FOUND AND NOT (PROTOC AND ONNX_SCHEMA))
  message(STATUS "Left out reading models, for want of protoc-c or onnx/onnx.proto")
  string(APPEND NETFOLD_LEFT_OUT "|onnx[a-z_]*")
  set(PROTOBUF_FOUND FALSE)
elseif(PROTOBUF_FOUND AND "${ONNX_SCHEMA}" IS_NEWER_THAN "${CMAKE_CURRENT_BINARY_DIR}/onnx.pb-c.c")
  cmake_path(GET ONNX_SCHEMA PARENT_PATH schema_folder)
  execute_process(COMMAND ${PROTOC} -I${schema_folder} --c_out=${CMAKE_CURRENT_BINARY_DIR} onnx.proto
                  COMMAND_ERROR_IS_FATAL ANY)
endif()

# The kernel's program shares structs with the daemon, and has 64-bit pointers.
netfold_optional(BPF libbpf>=1.0 loader "agg --xdp")
find_program(CLANG clang)
if(BPF_FOUND AND NOT (CLANG AND CMAKE_SIZEOF_VOID_P EQUAL 8))
  message(STATUS "Left out agg --xdp, for want of clang or a 64-bit processor")
  string(APPEND NETFOLD_LEFT_OUT "|loader")
  set(BPF_FOUND FALSE)
endif()

# One static library for each folder. A folder may use only those that it names here.
function(netfold_layer name)
  cmake_parse_arguments(LAYER "" "" "USES" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.c)
  list(FILTER sources EXCLUDE REGEX "/(${NETFOLD_LEFT_OUT})\\.c$")
  add_library(nf_${name} STATIC ${sources})
  target_link_libraries(nf_${name} PUBLIC ${LAYER_USES})
endfunction()

netfold_layer(base USES Threads::Threads ${CMAKE_DL_LIBS})
netfold_layer(reduce USES nf_base)
netfold_layer(proto USES nf_reduce)
netfold_layer(plan USES nf_proto PkgConfig::JANSSON)
netfold_layer(topo USES nf_base PkgConfig::JANSSON)
netfold_layer(check USES nf_topo nf_plan m)
netfold_layer(planner USES nf_check)
netfold_layer(net USES nf_proto OpenSSL::SSL PkgConfig::JANSSON)
netfold_layer(optics USES nf_planner nf_net)
netfold_layer(infer USES nf_reduce OpenSSL::Crypto PkgConfig::JANSSON m)
netfold_layer(query USES nf_net)
netfold_layer(client USES nf_query nf_plan)
netfold_layer(daemon USES nf_net PkgConfig::LIBEVENT)
netfold_layer(serve USES nf_daemon nf_query nf_infer)
netfold_layer(xdp USES nf_net)
netfold_layer(agg USES nf_serve nf_xdp)
netfold_layer(control USES nf_daemon nf_optics)
netfold_layer(sim USES nf_check)
netfold_layer(lab USES nf_agg nf_control)
netfold_layer(apps USES nf_client m) # of the client, only the public API
netfold_layer(cli USES nf_apps nf_lab nf_sim)
target_include_directories(nf_base PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(nf_client PRIVATE NF_VERSION="${PROJECT_VERSION}")

# Linux's numbers for socket options that RHEL 8's headers lack.
target_compile_definitions(nf_net PRIVATE UDP_SEGMENT=103 UDP_GRO=104)
target_compile_definitions(nf_lab PRIVATE PACKET_IGNORE_OUTGOING=23)

# These include files by assembly, which link-time optimisation would lose.
set_source_files_properties(control/routes.c xdp/loader.c PROPERTIES COMPILE_OPTIONS -fno-lto)

file(GLOB page control/page/*)
set_source_files_properties(control/routes.c PROPERTIES OBJECT_DEPENDS "${page}" COMPILE_DEFINITIONS
                            NF_PAGE_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/control/page")

# The large ones are loaded on first use, so a layer gets only their headers and their files' names.
#
# auditwheel copies into a wheel only what is linked. So the portable wheel loads a BUNDLED library
# through an empty module that links it.
function(netfold_loads layer name library)
  cmake_parse_arguments(IS "BUNDLED" "" "" ${ARGN})
  if(NOT ${name}_FOUND)
    return()
  endif()
  find_library(${name}_FILE ${library} HINTS ${${name}_LIBRARY_DIRS} REQUIRED)
  if(NETFOLD_PORTABLE AND IS_BUNDLED)
    file(CONFIGURE OUTPUT empty.c CONTENT "")
    add_library(load-${library} MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
    target_link_libraries(load-${library} PRIVATE -Wl,--no-as-needed ${${name}_FILE})
    set_target_properties(load-${library} PROPERTIES PREFIX "")
    install(TARGETS load-${library} DESTINATION lib/netfold)
    set(file "$ORIGIN/../lib/netfold/load-${library}.so")
  else()
    execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${${name}_FILE} OUTPUT_VARIABLE headers)
    string(REGEX MATCH "SONAME +([^\n]+)" soname "${headers}")
    set(file ${CMAKE_MATCH_1})
  endif()
  target_compile_definitions(${layer} PRIVATE NF_${name}_LIBRARY="${file}")
  target_include_directories(${layer} SYSTEM PRIVATE ${${name}_INCLUDE_DIRS})
endfunction()

function(netfold_links layer name)
  if(${name}_FOUND)
    target_link_libraries(${layer} PUBLIC PkgConfig::${name})
    target_compile_definitions(${layer} PUBLIC NF_HAS_${name})
  endif()
endfunction()

netfold_links(nf_topo YAML)
netfold_links(nf_apps XXHASH)
netfold_links(nf_apps ISAL)
netfold_links(nf_infer PROTOBUF)
netfold_loads(nf_topo XML xml2)
netfold_loads(nf_planner CLP Clp BUNDLED)
netfold_loads(nf_optics CBC CbcSolver)
netfold_loads(nf_apps PCAP pcap BUNDLED)
netfold_loads(nf_xdp BPF bpf)

if(BPF_FOUND)
  set(program ${CMAKE_CURRENT_BINARY_DIR}/program.bpf.o)
  list(TRANSFORM CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES PREPEND -idirafter OUTPUT_VARIABLE system)
  list(TRANSFORM BPF_INCLUDE_DIRS PREPEND -idirafter OUTPUT_VARIABLE libbpf)
  add_custom_command(
    OUTPUT ${program} DEPENDS xdp/bpf/program.c DEPFILE ${program}.d
    COMMAND ${CLANG} @${CMAKE_CURRENT_SOURCE_DIR}/xdp/bpf/compile_flags.txt ${system} ${libbpf}
            -I${CMAKE_CURRENT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include -MD -MF ${program}.d
            $<$<BOOL:${NETFOLD_WERROR}>:-Werror> -c ${CMAKE_CURRENT_SOURCE_DIR}/xdp/bpf/program.c
            -o ${program}
    COMMAND_EXPAND_LISTS)
  set_source_files_properties(xdp/loader.c PROPERTIES OBJECT_DEPENDS ${program}
                              COMPILE_DEFINITIONS NF_XDP_PROGRAM="${program}")
endif()

if(PROTOBUF_FOUND)
  target_sources(nf_infer PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/onnx.pb-c.c)
  target_include_directories(nf_infer SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endif()

# A layer's kernels are one source, compiled once for each instruction set.
function(netfold_kernels layer symbol)
  add_library(${symbol} OBJECT ${layer}/kernels.c)
  target_link_libraries(${symbol} PRIVATE nf_base)
  target_compile_definitions(${symbol} PRIVATE NF_KERNELS=${symbol})
  target_compile_options(${symbol} PRIVATE -O3 ${ARGN})
  target_sources(nf_${layer} PRIVATE $<TARGET_OBJECTS:${symbol}>)
endfunction()

netfold_kernels(reduce nf_kernels_baseline)
netfold_kernels(infer nf_infer_baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  netfold_kernels(reduce nf_kernels_avx2 -mavx2 -mf16c)
  netfold_kernels(reduce nf_kernels_avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c)
  netfold_kernels(infer nf_infer_avx2 -mavx2 -mfma)
  netfold_kernels(infer nf_infer_avx512 -mavx512f -mfma)
endif()

# libnetfold.so stays loaded, because it has an exit handler and threads.
file(GLOB api CONFIGURE_DEPENDS client/api*.c)
add_library(netfold SHARED ${api})
target_compile_definitions(netfold PRIVATE NF_VERSION="${PROJECT_VERSION}")
target_include_directories(netfold PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(netfold PRIVATE nf_client)
target_link_options(netfold PRIVATE -Wl,-z,nodelete
                    -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/client/netfold.map)
set_target_properties(netfold PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

add_executable(netfold-program cli/main.c)
target_link_libraries(netfold-program PRIVATE nf_cli)
set_target_properties(netfold-program PROPERTIES OUTPUT_NAME netfold)
