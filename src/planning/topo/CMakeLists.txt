netfold_layer(topo
  USES nf_util PkgConfig::JANSSON
  SOURCES circuits.c conditions.c generate.c hostlist.c load.c racks.c read_ibnetdiscover.c
          read_slurm.c routes.c shapes.c slurm.c topology.c workers.c write_yaml.c)
if(YAML_FOUND)
  target_sources(nf_topo PRIVATE document.c read_slurm_yaml.c read_yaml.c)
endif()
if(XML_FOUND)
  target_sources(nf_topo PRIVATE read_graphml.c)
endif()
netfold_links(nf_topo YAML)
netfold_loads(nf_topo XML xml2)
