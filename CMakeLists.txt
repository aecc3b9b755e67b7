cmake_minimum_required(VERSION 3.21)
project(netfold VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Allreduce, folded inside the network, on ordinary Linux and Ethernet")

option(NETFOLD_TESTS "Build the tests, which need cmocka" OFF)
option(NETFOLD_WERROR "Treat warnings as errors" OFF)
option(NETFOLD_PORTABLE "Build the portable wheel, as scripts/wheel.sh does" OFF)
set(NETFOLD_SANITIZE "" CACHE STRING "What to pass to -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-g -Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes -Wmissing-prototypes
                    -Wno-missing-field-initializers -fstack-protector-strong
                    -fno-semantic-interposition $<$<BOOL:${NETFOLD_WERROR}>:-Werror>)
if(NETFOLD_SANITIZE)
  add_compile_options(-fsanitize=${NETFOLD_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${NETFOLD_SANITIZE})
endif()

# A wheel's files find each other by RPATH, which unlike RUNPATH goes before LD_LIBRARY_PATH.
if(SKBUILD)
  add_link_options(-Wl,--disable-new-dtags)
endif()
# A shared OpenSSL in a wheel could be bound to the symbols of another that the process has loaded.
# libgcrypt stays shared, so that it can be replaced, as the LGPL asks. Any version serves.
if(NETFOLD_PORTABLE)
  set(OPENSSL_USE_STATIC_LIBS ON)
endif()

find_package(Threads REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(GCRYPT REQUIRED IMPORTED_TARGET libgcrypt>=1.8)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(LIBEVENT REQUIRED IMPORTED_TARGET libevent)

add_subdirectory(src)
add_subdirectory(python)
add_subdirectory(python/startup)

foreach(name logsumexp meanvar)
  add_library(${name} MODULE examples/plugins/${name}.c)
  target_include_directories(${name} PRIVATE include)
  target_link_libraries(${name} PRIVATE m)
  set_target_properties(${name} PROPERTIES PREFIX ""
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/netfold/plugins)
  list(APPEND NETFOLD_PLUGINS ${name})
endforeach()

add_subdirectory(mpi)
add_subdirectory(nccl)
add_subdirectory(packaging/wheel)
if(SKBUILD)
  return()
endif()
add_subdirectory(packaging)

add_executable(example-allreduce examples/allreduce.c)
target_link_libraries(example-allreduce PRIVATE netfold)

add_executable(fold_threads EXCLUDE_FROM_ALL bench/agg/fold_threads.c)
target_link_libraries(fold_threads PRIVATE nf_proto)
# It is always built, since scripts/gpu.sh runs it where there may be no compiler.
add_executable(thread_rates bench/fast/thread_rates.c)
target_link_libraries(thread_rates PRIVATE netfold nf_net)
add_executable(quantized_rates EXCLUDE_FROM_ALL bench/reduce/quantized_rates.c)
target_link_libraries(quantized_rates PRIVATE nf_reduce)

add_executable(lossless_codec EXCLUDE_FROM_ALL bench/reduce/lossless_codec.c)
target_link_libraries(lossless_codec PRIVATE nf_reduce nf_util)

add_executable(read_file EXCLUDE_FROM_ALL bench/tools/read_file.c)
target_link_libraries(read_file PRIVATE nf_cli)

add_executable(repair_peers EXCLUDE_FROM_ALL bench/tools/repair_peers.c)
target_link_libraries(repair_peers PRIVATE isal xxhash)

add_library(one_session MODULE EXCLUDE_FROM_ALL bench/harness/one_session.c)
set_target_properties(one_session PROPERTIES C_VISIBILITY_PRESET default)

add_library(damage MODULE EXCLUDE_FROM_ALL bench/networks/damage.c)
target_include_directories(damage PRIVATE src)

# The rank that system tests and benchmarks start. It reaches netfold through the shared library.
add_executable(actor EXCLUDE_FROM_ALL tests/system/actor.c)
target_link_libraries(actor PRIVATE netfold nf_sim)
set_target_properties(actor PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_custom_target(bench-programs)
add_dependencies(bench-programs actor damage fold_threads lossless_codec one_session
                 quantized_rates read_file repair_peers thread_rates)
add_subdirectory(tests/system/programs/nccl)
add_subdirectory(bench/table)

if(NETFOLD_TESTS)
  set_target_properties(actor PROPERTIES EXCLUDE_FROM_ALL OFF)
  enable_testing()
  add_subdirectory(tests)
endif()
