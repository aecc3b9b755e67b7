netfold_layer(reduce
  USES nf_base
  SOURCES catalog.c codec.c dispatch.c fold.c invariant.c keyed.c lossless.c mean.c modes.c
          pairwise.c rows.c sample.c types.c)

netfold_kernels(nf_reduce nf_kernels_baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  netfold_kernels(nf_reduce nf_kernels_avx2 -mavx2 -mf16c)
  netfold_kernels(nf_reduce nf_kernels_avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c)
endif()
