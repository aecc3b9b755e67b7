netfold_layer(model
  USES nf_reduce nf_util OpenSSL::Crypto PkgConfig::JANSSON m
  SOURCES engine.c layer.c layers_activation.c layers_arithmetic.c layers_dense.c layers_moving.c
          layers_reducing.c layers_shaping.c layers_window.c matrix.c model.c multiplier.c
          photonic.c photonic_settings.c stubs.c tensor.c walk.c)
if(PROTOBUF_FOUND)
  target_sources(nf_model PRIVATE onnx.c onnx_embed.c onnx_tensor.c)
endif()
netfold_links(nf_model PROTOBUF)

# ONNX's schema becomes C when the build is configured, so that the linters find it too.
if(PROTOBUF_FOUND)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/onnx.pb-c.c)
  if("${ONNX_SCHEMA}" IS_NEWER_THAN "${generated}")
    cmake_path(GET ONNX_SCHEMA PARENT_PATH schemas)
    execute_process(COMMAND ${PROTOC} -I${schemas} --c_out=${CMAKE_CURRENT_BINARY_DIR} onnx.proto
                    COMMAND_ERROR_IS_FATAL ANY)
  endif()
  target_sources(nf_model PRIVATE ${generated})
  target_include_directories(nf_model SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endif()

netfold_kernels(nf_model nf_infer_baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  netfold_kernels(nf_model nf_infer_avx2 -mavx2 -mfma)
  netfold_kernels(nf_model nf_infer_avx512 -mavx512f -mfma)
endif()
