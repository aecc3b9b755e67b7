# The table's ranks in C. Those for MPI are compiled by bench/harness/mpis.py, once for each MPI.
add_executable(table-netfold EXCLUDE_FROM_ALL rank.c with_netfold.c)
target_link_libraries(table-netfold PRIVATE netfold)

set(harness ${PROJECT_SOURCE_DIR}/tests/system/programs/nccl)
add_executable(table-nccl EXCLUDE_FROM_ALL rank.c with_nccl.c nccl_ring.c
               ${harness}/collnet_plugin.c ${harness}/net_plugin.c)
target_include_directories(table-nccl PRIVATE ${harness})
target_link_libraries(table-nccl PRIVATE nccl-loader nf_reduce)
add_dependencies(table-nccl nccl-net-netfold)

add_dependencies(bench-programs table-netfold table-nccl)
