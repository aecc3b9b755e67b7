netfold_layer(draw
  USES nf_check
  SOURCES drawing.c gantt.c)
