netfold_layer(util
  USES nf_base
  SOURCES arena.c csv.c filter.c libarchive.c library.c log_line.c meter.c nccl_settings.c
          numeral.c output.c prefix.c svg.c)
netfold_loads(nf_util ARCHIVE archive)
if(ARCHIVE_FOUND)
  # The layers above call it too, through libarchive.h.
  target_compile_definitions(nf_util PUBLIC NF_HAS_ARCHIVE)
  target_include_directories(nf_util SYSTEM PUBLIC ${ARCHIVE_INCLUDE_DIRS})
endif()
