netfold_layer(proto
  USES nf_crypto nf_reduce
  SOURCES bundle_receive.c bundle_send.c calibration.c calibration_run.c compression.c
          congestion.c direct.c direct_fold.c duplex.c format_coded.c format_filler.c
          format_plain.c format_quantized.c format_sparse.c format_subtrees.c
          fragment.c lane_probe.c lane_receive.c lane_replay.c lane_send.c mirror.c
          mismatch.c node.c
          node_fold.c node_send.c node_sparse.c operation.c order.c own_segment.c
          path_meter.c path_test.c pieces.c
          plan.c rank.c rank_queue.c rank_shards.c rank_step.c
          rank_reconfigure.c rate_limit.c rtt.c sealer.c sparse.c sparse_table.c wire.c)
# It would merge the loads of fields that were just stored one by one. Such a load waits until all
# earlier stores, a whole payload among them, have reached the cache.
target_compile_options(nf_proto PRIVATE -fno-tree-slp-vectorize)
