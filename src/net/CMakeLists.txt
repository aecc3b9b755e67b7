netfold_layer(net
  USES nf_proto
  SOURCES address.c host_id.c interface.c interface_choice.c interface_list.c poller.c socket.c
          spin.c thread_count.c)
