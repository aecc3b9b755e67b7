#include "util/library.h"

#include <dlfcn.h>
#include <string.h>

bool nf_library_load(const char *file, struct nf_packages packages, const char *const *names,
                     void *functions, struct nf_error *error)
{
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);

    for (size_t i = 0; names[i]; i++) {
        void *function = library ? dlsym(library, names[i]) : NULL;

        if (!function)
            return nf_fail(error, NETFOLD_ERR_SYSTEM,
                           "this needs the package %s (Debian, Ubuntu) or %s (RHEL, Fedora): %s",
                           packages.debian, packages.rhel, dlerror());
        memcpy((char *)functions + i * sizeof function, &function, sizeof function);
    }
    return true;
}
