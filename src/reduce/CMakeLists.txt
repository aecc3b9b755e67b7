netfold_layer(reduce
  USES nf_base
  SOURCES catalog.c codec.c dispatch.c fold.c invariant.c keyed.c lossless.c mean.c modes.c
          pairwise.c quantized.c rows.c sample.c types.c)

# A set of kernels points to the group kernels for the same instructions.
function(netfold_kernel_set symbol)
  netfold_kernels(nf_reduce ${symbol} ${ARGN})
  netfold_kernels(nf_reduce ${symbol}_groups SOURCE group_kernels.c -ffp-contract=off ${ARGN})
  target_compile_definitions(${symbol} PRIVATE NF_GROUP_KERNELS=${symbol}_groups)
endfunction()

netfold_kernel_set(nf_kernels_baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  netfold_kernel_set(nf_kernels_avx2 -mavx2 -mf16c)
  netfold_kernel_set(nf_kernels_avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c)
endif()

foreach(way encode decode)
  netfold_kernels(nf_reduce nf_lossless_${way}_baseline SOURCE lossless_${way}.c)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    netfold_kernels(nf_reduce nf_lossless_${way}_avx2 SOURCE lossless_${way}.c -mavx2)
    netfold_kernels(nf_reduce nf_lossless_${way}_avx512 SOURCE lossless_${way}.c
                    -mavx512bw -mavx512vbmi -mavx512vbmi2)
  endif()
endforeach()
