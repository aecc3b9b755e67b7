#include "reduce/catalog.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <netfold/plugin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"

static int compare(const void *first, const void *second)
{
    const struct nf_operator *a = first;
    const struct nf_operator *b = second;
    int by_name = strcasecmp(a->name, b->name);

    if (by_name != 0)
        return by_name;
    return a->type != b->type ? (int)a->type - (int)b->type : (int)a->size - (int)b->size;
}

const struct nf_operator *nf_catalog_find(const struct nf_catalog *catalog,
                                          const struct nf_operator *like)
{
    for (uint32_t i = 0; i < catalog->count; i++) {
        if (compare(&catalog->operators[i], like) == 0)
            return &catalog->operators[i];
    }
    return NULL;
}

static bool check_name(const char *name, struct nf_error *error)
{
    size_t length = name ? strspn(name, NAME_LETTERS) : 0;

    if (length == 0 || length >= NF_OPERATOR_NAME_SIZE || name[length])
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "'%.64s' is not a name of 1 to %d letters, digits and _.-", name ? name : "",
                       NF_OPERATOR_NAME_SIZE - 1);
    for (unsigned op = 0; op < NF_OP_COUNT; op++) {
        if (strcasecmp(name, nf_op_name(op)) == 0)
            return nf_fail(error, NETFOLD_ERR_INVALID, "%s is a built-in operator", name);
    }
    return true;
}

static bool check(const netfold_operator *given, struct nf_error *error)
{
    unsigned type = given->type;

    if (!check_name(given->name, error))
        return false;
    if (!given->fold)
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s has no function", given->name);
    if (given->size == 0 || given->size > NF_ELEMENT_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s has elements of %zu bytes, not 1 to %d",
                       given->name, given->size, NF_ELEMENT_MAX);
    if (type != NETFOLD_CUSTOM && (type >= NF_TYPE_COUNT || given->size != nf_type_size(type)))
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s: type %u does not have %zu bytes",
                       given->name, type, given->size);
    return true;
}

static bool add(struct nf_catalog *catalog, const netfold_operator *given, uint32_t version,
                struct nf_error *error)
{
    struct nf_operator entry = {"",      given->type,        (uint32_t)given->size,
                                version, given->commutative, given->fold};

    if (!check(given, error))
        return false;
    snprintf(entry.name, sizeof entry.name, "%s", given->name);
    const struct nf_operator *earlier = nf_catalog_find(catalog, &entry);
    if (earlier) /* A link to a plugin that is already loaded is not a second plugin. */
        return earlier->fold == entry.fold ||
               nf_fail(error, NETFOLD_ERR_INVALID, "%s for %s is defined twice in this folder",
                       entry.name, nf_type_name(entry.type));
    if (catalog->count == NF_OPERATORS_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the folder has more than %d operators",
                       NF_OPERATORS_MAX);
    catalog->operators[catalog->count++] = entry;
    return true;
}

static bool add_plugin(struct nf_catalog *catalog, const netfold_plugin_info *plugin,
                       struct nf_error *error)
{
    if (!plugin)
        return nf_fail(error, NETFOLD_ERR_INVALID, "it does not define netfold_plugin");
    if (plugin->interface != NETFOLD_PLUGIN_INTERFACE)
        return nf_fail(error, NETFOLD_ERR_VERSION,
                       "it was built for plugin interface %u, and this netfold has %d",
                       plugin->interface, NETFOLD_PLUGIN_INTERFACE);
    if (!plugin->operators)
        return nf_fail(error, NETFOLD_ERR_INVALID, "it lists no operators");
    for (size_t i = 0; i < plugin->count; i++) {
        if (!add(catalog, &plugin->operators[i], plugin->version, error))
            return false;
    }
    return true;
}

/* dlopen() would wait for ever on a named pipe, and crash on a file that is still being copied. The
 * section table comes last in a file, so it shows whether the file is complete. dlopen() reports
 * any other fault. */
static bool check_file(const char *path, struct nf_error *error)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat file = {0};
    ElfW(Ehdr) header;

    if (fd < 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s: %s", path, strerror(errno));
    bool regular = fstat(fd, &file) == 0 && S_ISREG(file.st_mode);
    bool cut_off =
        regular && read(fd, &header, sizeof header) == sizeof header &&
        memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
        header.e_shoff + (uint64_t)header.e_shnum * header.e_shentsize > (uint64_t)file.st_size;
    close(fd);
    return (regular && !cut_off) || nf_fail(error, NETFOLD_ERR_INVALID, "%s is %s", path,
                                            regular ? "cut off" : "not a file");
}

static bool load_file(struct nf_catalog *catalog, const char *path, struct nf_error *error)
{
    if (!check_file(path, error))
        return false;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s", dlerror());
    bool ok = add_plugin(catalog, dlsym(library, "netfold_plugin"), error);
    dlclose(library);
    return ok || nf_fail(error, error->status, "%s: %s", path, error->message);
}

static int is_plugin(const struct dirent *entry)
{
    const char *suffix = strrchr(entry->d_name, '.');

    return entry->d_name[0] != '.' && suffix && strcasecmp(suffix, ".so") == 0;
}

bool nf_catalog_load(struct nf_catalog *catalog, const char *folder, struct nf_error *error)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_plugin, alphasort);
    bool ok = count >= 0 || nf_fail(error, NETFOLD_ERR_INVALID, "%s: %s", folder, strerror(errno));

    catalog->count = 0;
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX + NAME_MAX + 2];

        snprintf(path, sizeof path, "%s/%s", folder, entries[i]->d_name);
        ok = ok && load_file(catalog, path, error);
        free(entries[i]);
    }
    free(entries);
    qsort(catalog->operators, catalog->count, sizeof *catalog->operators, compare);
    return ok;
}
