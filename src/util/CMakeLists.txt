netfold_layer(util
  USES nf_base
  SOURCES arena.c csv.c filter.c library.c meter.c nccl_settings.c output.c prefix.c
          svg.c)
