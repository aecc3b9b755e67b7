netfold_layer(transport
  USES nf_net
  SOURCES doorbell.c rx_queue.c shm.c shm_ring.c shm_segment.c shm_self_test.c shm_setup.c
          tcp.c tcp_stream.c transports.c tx_queue.c udp.c udp_divert.c udp_lending.c
          udp_self_test.c udp_socket.c)

# Linux's numbers for socket options that RHEL 8's headers lack.
target_compile_definitions(nf_transport PRIVATE UDP_SEGMENT=103 UDP_GRO=104)

# GCC warns that TSan does not follow fences. These order memory between processes, out of its sight.
if(NETFOLD_SANITIZE MATCHES thread AND CMAKE_C_COMPILER_ID STREQUAL GNU)
  target_compile_options(nf_transport PRIVATE -Wno-tsan)
endif()
