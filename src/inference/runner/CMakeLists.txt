netfold_layer(runner
  USES nf_model nf_query
  SOURCES builtin.c choice.c confine.c onnxruntime.c onnxruntime_find.c onnxruntime_values.c
          pieces.c runner.c settings.c worker.c worker_main.c)
