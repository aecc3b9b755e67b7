add_compile_definitions(NF_VERSION="${SKBUILD_PROJECT_VERSION}")
if(NOT SKBUILD) # This target is never built. It gives the linters the files' flags.
  add_library(wheel-sources OBJECT EXCLUDE_FROM_ALL lapack.c launcher.c private_openssl.c)
  return()
endif()

add_executable(launcher launcher.c)

# What a wheel holds. The package's folder is a prefix, laid out as the build tree is.
install(TARGETS netfold-program DESTINATION bin)
install(TARGETS netfold netfold-mpi LIBRARY DESTINATION lib NAMELINK_SKIP)
install(TARGETS ${NETFOLD_ADAPTERS} DESTINATION lib/netfold)
install(TARGETS ${NETFOLD_PLUGINS} DESTINATION lib/netfold/plugins)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/netfold DESTINATION include)
install(PROGRAMS $<TARGET_FILE:launcher> DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME netfold)

# A wheel cannot hold links, so the library's file has the name that programs load it by.
set_property(TARGET netfold PROPERTY VERSION)

if(NETFOLD_PORTABLE)
  foreach(target netfold netfold-program nccl-net-netfold)
    target_sources(${target} PRIVATE private_openssl.c)
  endforeach()

  target_sources(load-Clp PRIVATE lapack.c)
  foreach(name lapack_renamed blas f2c)
    find_library(${name}_FILE lib${name}.a REQUIRED)
    target_link_libraries(load-Clp PRIVATE ${${name}_FILE})
  endforeach()
  target_link_libraries(load-Clp PRIVATE m -Wl,--exclude-libs,ALL)
endif()
