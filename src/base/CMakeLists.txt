netfold_layer(base
  USES OpenSSL::Crypto Threads::Threads ${CMAKE_DL_LIBS}
  SOURCES address.c
          clock.c cores.c error.c file.c keywords.c known_variables.c log.c memory.c process.c
          reader.c text.c thread.c units.c utf8.c variables.c)
target_include_directories(nf_base PUBLIC .. ${PROJECT_SOURCE_DIR}/include)
