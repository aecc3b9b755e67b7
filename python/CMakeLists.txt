# The package's extension. It uses Python's stable ABI, so one build fits every Python from 3.10 on.
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "The Python package needs Python's headers, such as python3-dev")
  endif()
  message(STATUS "Left out the Python package, for want of the headers of Python 3.10 or later")
  return()
endif()

include(GNUInstallDirs)
add_library(netfold-python MODULE native/request.c native/shortcut.c native/vectors.c)
target_compile_definitions(netfold-python PRIVATE Py_LIMITED_API=0x030A0000)
target_include_directories(netfold-python SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_link_libraries(netfold-python PRIVATE netfold)
set_target_properties(netfold-python PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX .abi3.so
                      INSTALL_RPATH $ORIGIN/.. C_VISIBILITY_PRESET hidden
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/netfold)
install(TARGETS netfold-python DESTINATION ${CMAKE_INSTALL_LIBDIR}/netfold)
