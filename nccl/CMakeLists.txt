# libnccl-net-netfold.so, which needs neither CUDA nor NCCL. NCCL unloads a plugin with its last
# communicator, so it is marked to stay: it keeps its devices, and may have threads.
include(GNUInstallDirs)

add_library(nccl-net-netfold MODULE
  collnet.c common.c devices.c hosts.c log.c net.c net_connect.c net_keys.c net_records.c
  net_settings.c net_stream.c net_tcp.c tuner.c v11.c v8.c)
target_link_libraries(nccl-net-netfold PRIVATE netfold nf_channel nf_crypto nf_net OpenSSL::Crypto)
target_link_options(nccl-net-netfold PRIVATE -Wl,-z,nodelete
                    -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/plugin.map)
set_target_properties(nccl-net-netfold PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS nccl-net-netfold DESTINATION ${CMAKE_INSTALL_LIBDIR})
