netfold_layer(reduce
  USES nf_base
  SOURCES catalog.c codec.c dispatch.c fold.c invariant.c keyed.c lossless.c mean.c modes.c
          pairwise.c quantized.c rows.c sample.c types.c)

netfold_kernels(nf_reduce nf_kernels_baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  netfold_kernels(nf_reduce nf_kernels_avx2 -mavx2 -mf16c)
  netfold_kernels(nf_reduce nf_kernels_avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c)
endif()

foreach(kernels nf_kernels_baseline nf_kernels_avx2 nf_kernels_avx512)
  if(TARGET ${kernels})
    target_sources(${kernels} PRIVATE group_kernels.c)
    target_compile_definitions(${kernels} PRIVATE NF_GROUP_KERNELS=${kernels}_groups)
  endif()
endforeach()
set_source_files_properties(group_kernels.c PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

foreach(way encode decode)
  netfold_kernels(nf_reduce nf_lossless_${way}_baseline SOURCE lossless_${way}.c)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    netfold_kernels(nf_reduce nf_lossless_${way}_avx2 SOURCE lossless_${way}.c -mavx2)
    netfold_kernels(nf_reduce nf_lossless_${way}_avx512 SOURCE lossless_${way}.c
                    -mavx512bw -mavx512vbmi -mavx512vbmi2)
  endif()
endforeach()
