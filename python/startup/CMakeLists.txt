# What `netfold exec` needs in its prefix, in the build tree and where it is installed: Python's
# start-up hook, and the package.
include(GNUInstallDirs)

file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/util/prefix.c TARGET_DIRECTORY nf_util
             PROPERTY COMPILE_DEFINITIONS NF_LIBDIR_FROM_BINDIR="${libraries}")

foreach(file sitecustomize.py _netfold_import_hook.py)
  configure_file(${file} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/netfold/startup/${file} COPYONLY)
  install(FILES ${file} DESTINATION ${CMAKE_INSTALL_LIBDIR}/netfold/startup)
endforeach()

set(package ${PROJECT_SOURCE_DIR}/python/netfold)
file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/netfold/python)
file(CREATE_LINK ${package} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/netfold/python/netfold SYMBOLIC)
if(SKBUILD) # In a wheel, the prefix lies inside the package.
  install(FILES netfold.pth _netfold_import_hook.py DESTINATION ${SKBUILD_PLATLIB_DIR})
else()
  install(DIRECTORY ${package} DESTINATION ${CMAKE_INSTALL_LIBDIR}/netfold/python
          PATTERN __pycache__ EXCLUDE)
endif()
