netfold_layer(sim
  USES nf_check nf_session
  SOURCES aggregator.c audit.c channel.c controller.c events.c faults.c hashes.c host.c inexact.c
          network.c nonces.c operators.c plans.c program.c quantized_reference.c rank.c scenario.c server.c shards.c
          sim.c site.c site_run.c sparse_call.c workload.c)
