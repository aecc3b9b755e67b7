/* Large libraries are loaded on first use. Linked, they would add their start-up time, memory and
 * threads to every aggregator and every benchmark's rank. */
#ifndef NF_UTIL_LIBRARY_H
#define NF_UTIL_LIBRARY_H

#include "base/error.h"

/* Applied to an X-macro list of functions, these give a struct's fields and the functions'
 * names. */
#define NF_LIBRARY_FIELD(name) __typeof__(name) *name;
#define NF_LIBRARY_NAME(name) #name,

/* The packages that provide a library. An error names them. */
struct nf_packages {
    const char *debian;
    const char *rhel;
};

/* Loads the library, and fills `functions`, a struct made with NF_LIBRARY_FIELD. `names` ends with
 * NULL. */
bool nf_library_load(const char *file, struct nf_packages packages, const char *const *names,
                     void *functions, struct nf_error *error);

#endif
