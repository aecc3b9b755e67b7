netfold_layer(planner
  USES nf_check
  SOURCES compare.c stubs.c)
if(CLP_FOUND)
  target_sources(nf_planner PRIVATE advice.c ascent.c balance.c baselines.c best.c columns.c cuts.c
                 external.c flatten.c graph.c grow.c inart.c latency.c lp.c master.c patterns.c
                 planner.c problem.c shorten.c thin.c)
endif()
netfold_loads(nf_planner CLP Clp BUNDLED)
