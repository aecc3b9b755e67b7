netfold_layer(proto
  USES nf_reduce
  SOURCES budget.c cargo_coded.c cargo_plain.c cargo_sparse.c fragment.c lane_probe.c lane_receive.c
          lane_replay.c lane_send.c mismatch.c node.c node_fold.c node_send.c node_sparse.c
          operation.c order.c pieces.c plan.c rank.c rank_change.c rtt.c segment.c sparse.c split.c
          table.c trial.c wire.c)
