netfold_layer(util
  USES nf_base
  SOURCES arena.c csv.c file.c filter.c library.c meter.c output.c svg.c)
