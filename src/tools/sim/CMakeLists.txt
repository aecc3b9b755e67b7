netfold_layer(sim
  USES nf_check
  SOURCES events.c hashes.c host.c inexact.c leader.c network.c operators.c scenario.c sim.c site.c
          sparse_call.c workload.c)
