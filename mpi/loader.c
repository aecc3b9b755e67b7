#include "loader.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char anchor; /* Its address identifies this library. */

/* The file that holds an address, with links resolved. */
static bool find_file(const void *address, char path[PATH_MAX])
{
    Dl_info info;

    return address && dladdr(address, &info) && realpath(info.dli_fname, path);
}

struct listing {
    unsigned skip;
    const char *path;
};

static int note_object(struct dl_phdr_info *object, size_t size, void *argument)
{
    struct listing *listing = argument;

    (void)size;
    listing->path = object->dlpi_name;
    return listing->skip-- == 0;
}

/* The file of the call that a loaded object would use, if that is not this library's. */
static bool find_mpi_of(const char *object, const char *call, char path[PATH_MAX])
{
    char self[PATH_MAX];
    void *handle = dlopen(object, RTLD_LAZY | RTLD_NOLOAD);
    bool found = handle && find_file(dlsym(handle, call), path) && find_file(&anchor, self) &&
                 strcmp(path, self) != 0;

    if (handle)
        dlclose(handle);
    return found;
}

/* An MPI that came with a plug-in, such as mpi4py, is not among the global symbols. It becomes so,
 * for the adapter. The objects are listed one at a time, since dlopen() must not run meanwhile. */
static void *find_in_plugins(const char *call)
{
    char path[PATH_MAX];

    for (unsigned i = 0;; i++) {
        struct listing listing = {.skip = i};

        if (!dl_iterate_phdr(note_object, &listing))
            return NULL;
        if (find_mpi_of(listing.path, call, path))
            return dlopen(path, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
    }
}

/* A real MPI takes precedence over another plug-in's stub library. */
void *nf_mpi_find_library(void)
{
    if (nf_mpi_find_call(RTLD_NEXT, "PMPI_Init"))
        return RTLD_NEXT;
    void *library = find_in_plugins("PMPI_Init");
    library = library ? library : find_in_plugins("MPI_Init");
    return library ? library : RTLD_NEXT;
}

void *nf_mpi_find_call(void *library, const char *name)
{
    void *call = dlsym(library, name);

    return call ? call : dlsym(library, name + 1);
}

/* MPI 5's standard interface has one file name in every MPI. Of the others, everything but Open MPI
 * that has MPICH's version derives from it. */
static const char *family_of(void *library, const char *file)
{
    if (strstr(file, "/libmpi_abi.so"))
        return "abi";
    return dlsym(library, "ompi_mpi_comm_world") ? "openmpi" : "mpich";
}

/* An adapter fits one binary interface, and is named after it: the family and the library's major
 * version, such as openmpi-40. */
nf_mpi_attach_fn *nf_mpi_load_adapter(void *library)
{
    char mpi[PATH_MAX];
    char self[PATH_MAX];
    char path[PATH_MAX + 64];

    if (!find_file(dlsym(library, "PMPI_Init"), mpi) || !find_file(&anchor, self))
        return NULL;
    const char *version = strstr(strrchr(mpi, '/'), ".so.");
    *strrchr(self, '/') = '\0';
    snprintf(path, sizeof path, "%s/netfold/%s-%ld.so", self, family_of(library, mpi),
             version ? strtol(version + strlen(".so."), NULL, 10) : 0);

    void *adapter = dlopen(path, RTLD_NOW);
    void *attach = adapter ? dlsym(adapter, "netfold_mpi_attach") : NULL;
    if (!attach)
        fprintf(
            stderr,
            "netfold: libnetfold-mpi.so was not built for this MPI, %s (%s). Build netfold with "
            "-DNETFOLD_MPICC=<its mpicc>\n",
            mpi, dlerror());
    return attach;
}
