/* Operators of your own. A plugin is a shared object that defines `netfold_plugin`:
 *
 *     static const netfold_operator operators[] = {{"gcd", NETFOLD_UINT32, 4, 1, fold_gcd}};
 *     NETFOLD_PLUGIN(1, operators);
 *
 * Ranks load every *.so in the folder NETFOLD_PLUGINS, and an aggregator those in its --plugins.
 * A plugin does not link against libnetfold. */
#ifndef NETFOLD_PLUGIN_H
#define NETFOLD_PLUGIN_H

#include <netfold/netfold.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The version of this file. Later releases of netfold go on loading plugins of earlier ones. */
#define NETFOLD_PLUGIN_INTERFACE 1

typedef struct netfold_operator {
    const char *name;  /* up to 31 letters, digits and _.-; it may be listed for several types */
    netfold_type type; /* NETFOLD_CUSTOM for a struct */
    size_t size;       /* of an element: at most 512 bytes */
    int commutative;   /* with 0, the ranks are folded in their order */
    /* left[i] = left[i] op right[i], for an associative op. Both arrays are aligned to 16 bytes.
     * It runs on the data path, on several threads at once: it must not block or keep state. */
    void (*fold)(void *left, const void *right, size_t count);
} netfold_operator;

typedef struct netfold_plugin_info {
    uint32_t interface; /* NETFOLD_PLUGIN_INTERFACE; always the first field */
    uint32_t version;   /* your own: raise it when a result or a layout changes */
    const netfold_operator *operators;
    size_t count;
} netfold_plugin_info;

extern __attribute__((visibility("default"))) const netfold_plugin_info netfold_plugin;

#define NETFOLD_PLUGIN(version, operators)                                                    \
    const netfold_plugin_info netfold_plugin = {NETFOLD_PLUGIN_INTERFACE, version, operators, \
                                                sizeof(operators) / sizeof((operators)[0])}

#ifdef __cplusplus
}
#endif

#endif
