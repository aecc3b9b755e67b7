netfold_layer(client
  USES nf_query nf_session
  SOURCES ancestors.c arguments.c bootstrap.c comm.c control.c control_join.c
          control_leave.c data_engine.c data_shards.c
          data_turn.c data_wait.c job_name.c join.c launcher.c
          lifetime.c local_endpoint.c options.c own_address.c planned.c plugins.c requests.c
          runtime.c settings.c stats.c threads.c torchrun.c trace.c trace_file.c track.c)
target_compile_definitions(nf_client PUBLIC NF_VERSION="${PROJECT_VERSION}")

# The public functions, for the program and the tests, and as libnetfold.so.
add_library(netfold_api OBJECT
  api.c api_by_key.c api_environment.c api_join.c api_model.c api_operations.c api_quantize.c
  api_shrink.c api_split.c api_task.c)
target_link_libraries(netfold_api PRIVATE nf_client)
add_library(nf_api STATIC $<TARGET_OBJECTS:netfold_api>)
target_link_libraries(nf_api PUBLIC nf_client)

# It stays loaded, because it has an exit handler and threads. It does not link nf_util, whose
# arenas abort, so a call to one fails the build.
add_library(netfold SHARED $<TARGET_OBJECTS:netfold_api>)
target_include_directories(netfold PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(netfold PRIVATE nf_client)
target_link_options(netfold PRIVATE -Wl,-z,nodelete
                    -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/netfold.map)
if(NOT NETFOLD_SANITIZE)
  target_link_options(netfold PRIVATE -Wl,-z,defs)
endif()
set_target_properties(netfold PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
