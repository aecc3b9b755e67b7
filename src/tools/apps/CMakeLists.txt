netfold_layer(apps
  USES nf_api nf_reduce nf_util m
  SOURCES capture.c items.c npy.c packets.c reduce.c runs.c tool.c transpose.c)
target_sources(nf_apps PRIVATE checkpoint.c checkpoint_writer.c elements.c file_format.c
               model_folder.c npz_stub.c reduce_plan.c safetensors.c weights.c)
if(ARCHIVE_FOUND)
  target_sources(nf_apps PRIVATE npz.c)
endif()
if(XXHASH_FOUND AND ISAL_FOUND)
  target_sources(nf_apps PRIVATE shards.c shards_coding.c shards_repair.c)
endif()
if(XXHASH_FOUND)
  target_sources(nf_apps PRIVATE count.c keyset.c manifest.c sketch.c sketch_build.c sketch_file.c)
endif()
target_sources(nf_apps PRIVATE gzip.c json_line.c radix_sort.c unpack.c)
netfold_links(nf_apps XXHASH)
netfold_links(nf_apps ISAL)
netfold_loads(nf_apps PCAP pcap BUNDLED)
