netfold_layer(controller
  USES nf_daemon nf_optics
  SOURCES controller.c jobs.c map.c metrics.c placement.c planning.c policy.c regions.c
          registry.c routes.c solver.c subprocess.c switching.c view.c)

# It includes the page by assembly, which link-time optimisation would lose.
set(page ${CMAKE_CURRENT_SOURCE_DIR}/page)
set_source_files_properties(routes.c PROPERTIES COMPILE_OPTIONS -fno-lto
  COMPILE_DEFINITIONS NF_PAGE_FOLDER="${page}"
  OBJECT_DEPENDS "${page}/index.html;${page}/page.css;${page}/page.js;${page}/graphs.js")
