# libnetfold-mpi.so, which needs no MPI, and an adapter for each MPI that is found. No adapter is
# linked against its MPI: it uses the one that the program has loaded.
set(NETFOLD_MPICC "" CACHE STRING
    "The mpicc of each MPI to build an adapter for. Empty looks for mpicc and Debian's two")

# It is preloaded into any program, so it needs only libc. Another library, such as the OpenSSL behind
# nf_log(), would take the place of the program's own copy.
add_library(netfold-mpi SHARED front.c loader.c)
target_link_libraries(netfold-mpi PRIVATE nf_base ${CMAKE_DL_LIBS})
set_target_properties(netfold-mpi PROPERTIES EXPORT_NAME mpi)
target_link_options(netfold-mpi PRIVATE -Wl,--as-needed
                    -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/front.map
                    INTERFACE -Wl,--no-as-needed) # a Fortran program names none of its symbols

# Sets `name`, as loader.c works it out, `includes` and `definitions`. The name is empty for an
# unknown MPI.
function(netfold_inspect_mpi mpicc)
  set(name "" PARENT_SCOPE)
  execute_process(COMMAND ${mpicc} -show OUTPUT_VARIABLE line RESULT_VARIABLE failed ERROR_QUIET)
  separate_arguments(words UNIX_COMMAND "${line}")
  foreach(flag D I L l)
    set(${flag} ${words})
    list(FILTER ${flag} INCLUDE REGEX "^-${flag}.")
    list(TRANSFORM ${flag} REPLACE "^-${flag}(.*)" "\\1")
  endforeach()
  list(FILTER l INCLUDE REGEX "^mpi(ch|_abi)?$")
  list(FILTER D INCLUDE REGEX "^MPI_ABI")
  set(hints_first NO_CACHE NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH) # modules may name another MPI
  find_file(header mpi.h HINTS ${I} ${hints_first})
  find_library(library NAMES ${l} mpi HINTS ${L} ${hints_first})
  if(failed OR NOT header OR NOT library)
    return()
  endif()
  file(REAL_PATH ${library} library)
  file(STRINGS ${header} family REGEX "^#define +(OPEN_MPI|MPICH_NAME) ")
  if(library MATCHES "/libmpi_abi\\.so")
    set(family abi)
  endif()
  if(family AND library MATCHES "\\.so\\.([0-9]+)[^/]*$")
    set(version ${CMAKE_MATCH_1})
    string(REGEX REPLACE ".*OPEN_MPI.*" openmpi family "${family}")
    string(REGEX REPLACE ".*MPICH_NAME.*" mpich family "${family}")
    set(name ${family}-${version} PARENT_SCOPE)
    set(includes ${I} PARENT_SCOPE)
    set(definitions ${D} PARENT_SCOPE)
  endif()
endfunction()

set(wanted ${NETFOLD_MPICC} ${MPI_C_COMPILER})
set(candidates ${wanted})
if(NOT wanted)
  set(candidates mpicc mpicc.openmpi mpicc.mpich)
endif()
set(sources bootstrap.c by_mpi.c by_netfold.c by_ordered.c by_shared.c choice.c
    collectives.c completions.c
    device.c fold_tree.c group.c layout.c lifecycle.c ordered_large.c ordered_small.c presence.c
    requests.c stats.c timing.c translate.c world.c)
list(TRANSFORM sources PREPEND adapter/)
set(adapters "")
foreach(mpicc ${candidates})
  netfold_inspect_mpi(${mpicc})
  if(wanted AND NOT name)
    message(FATAL_ERROR "${mpicc} -show does not lead to a shared Open MPI or MPICH")
  elseif(NOT name OR TARGET "${name}")
    continue()
  endif()
  add_library(${name} MODULE ${sources})
  target_include_directories(${name} PRIVATE .)
  target_include_directories(${name} SYSTEM PRIVATE ${includes})
  target_compile_definitions(${name} PRIVATE ${definitions})
  target_link_libraries(${name} PRIVATE netfold nf_net rt)
  target_link_options(${name} PRIVATE -Wl,--as-needed # it uses none of what nf_net links
                      -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/adapter/adapter.map)
  set_target_properties(${name} PROPERTIES PREFIX "" INSTALL_RPATH $ORIGIN/..
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/netfold)
  list(APPEND adapters ${name})
endforeach()

if(adapters)
  message(STATUS "MPI adapters: ${adapters}")
else()
  message(STATUS "No MPI was found, so libnetfold-mpi.so has no adapter and offloads nothing")
endif()
set(NETFOLD_ADAPTERS ${adapters} PARENT_SCOPE)
