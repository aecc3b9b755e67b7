#include "loader.h"

#include "base/log.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int note_if_mpi(struct dl_phdr_info *object, size_t size, void *path)
{
    const char *slash = strrchr(object->dlpi_name, '/');

    (void)size;
    if (!slash || strncmp(slash, "/libmpi", strlen("/libmpi")) != 0)
        return 0;
    *(const char **)path = object->dlpi_name;
    return 1;
}

/* An MPI that came with a plug-in, such as mpi4py, is not among the global symbols. */
void *nf_mpi_find_library(void)
{
    const char *path = NULL;

    if (!dlsym(RTLD_NEXT, "PMPI_Init"))
        dl_iterate_phdr(note_if_mpi, &path);
    void *library = path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL) : NULL;
    return library ? library : RTLD_NEXT;
}

void *nf_mpi_find_call(void *library, const char *name)
{
    void *call = dlsym(library, name);

    return call ? call : dlsym(library, name + 1);
}

/* The file that holds an address, with links resolved. */
static bool find_file(const void *address, char path[PATH_MAX])
{
    Dl_info info;

    return address && dladdr(address, &info) && realpath(info.dli_fname, path);
}

/* An adapter fits one binary interface, and is named after it: the family and the library's major
 * version, such as openmpi-40. Everything but Open MPI that has MPICH's version derives from it. */
nf_mpi_attach_fn *nf_mpi_load_adapter(void *library)
{
    static const char anchor = 0;
    char mpi[PATH_MAX];
    char self[PATH_MAX];
    char path[PATH_MAX + 64];

    if (!find_file(dlsym(library, "PMPI_Init"), mpi) || !find_file(&anchor, self))
        return NULL;
    const char *version = strstr(strrchr(mpi, '/'), ".so.");
    *strrchr(self, '/') = '\0';
    snprintf(path, sizeof path, "%s/netfold/%s-%ld.so", self,
             dlsym(library, "ompi_mpi_comm_world") ? "openmpi" : "mpich",
             version ? strtol(version + strlen(".so."), NULL, 10) : 0);

    void *adapter = dlopen(path, RTLD_NOW);
    void *attach = adapter ? dlsym(adapter, "netfold_mpi_attach") : NULL;
    if (!attach)
        nf_log("libnetfold-mpi.so was not built for this MPI, %s (%s). Build netfold with "
               "-DNETFOLD_MPICC=<its mpicc>",
               mpi, dlerror());
    return attach;
}
