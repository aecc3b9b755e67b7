# One static library for each folder. A folder may use only those that it names here.
function(netfold_layer name)
  cmake_parse_arguments(LAYER "" "" "USES" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.c)
  list(FILTER sources EXCLUDE REGEX "/(kernels|main)\\.c$")
  add_library(nf_${name} STATIC ${sources})
  target_link_libraries(nf_${name} PUBLIC ${LAYER_USES})
endfunction()

netfold_layer(base USES Threads::Threads)
netfold_layer(reduce USES nf_base ${CMAKE_DL_LIBS})
netfold_layer(proto USES nf_reduce)
netfold_layer(plan USES nf_proto)
netfold_layer(net USES nf_proto OpenSSL::SSL PkgConfig::JANSSON)
netfold_layer(client USES nf_net nf_plan)
netfold_layer(agg USES nf_net PkgConfig::LIBEVENT)
netfold_layer(sim USES nf_plan)
netfold_layer(lab USES nf_agg)
netfold_layer(cli USES nf_client nf_lab nf_sim)
target_include_directories(nf_base PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(nf_client PRIVATE NF_VERSION="${PROJECT_VERSION}")

# The kernels are one source, compiled once for each instruction set.
function(netfold_kernels name)
  add_library(nf_kernels_${name} OBJECT reduce/kernels.c)
  target_link_libraries(nf_kernels_${name} PRIVATE nf_base)
  target_compile_definitions(nf_kernels_${name} PRIVATE NF_KERNELS=nf_kernels_${name})
  target_compile_options(nf_kernels_${name} PRIVATE -O3 ${ARGN})
  target_sources(nf_reduce PRIVATE $<TARGET_OBJECTS:nf_kernels_${name}>)
endfunction()

netfold_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  netfold_kernels(avx2 -mavx2 -mf16c)
  netfold_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c)
endif()

# libnetfold.so stays loaded, because it has an exit handler and threads.
add_library(netfold SHARED client/api.c client/api_operations.c client/api_split.c)
target_compile_definitions(netfold PRIVATE NF_VERSION="${PROJECT_VERSION}")
target_include_directories(netfold PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(netfold PRIVATE nf_client)
target_link_options(netfold PRIVATE -Wl,-z,nodelete
                    -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/client/netfold.map)
set_target_properties(netfold PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

add_executable(netfold-program cli/main.c)
target_link_libraries(netfold-program PRIVATE nf_cli)
set_target_properties(netfold-program PROPERTIES OUTPUT_NAME netfold)
