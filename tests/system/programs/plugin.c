/* Multiplies matrices [a b; 0 d], which does not commute. Tests redefine its parts to break it. */
#include <netfold/plugin.h>
#include <stdlib.h>

#ifndef VERSION
#define VERSION 1
#endif
#ifndef OPERATORS
#define OPERATORS                                   \
    {                                               \
        "multiply", NETFOLD_CUSTOM, 12, 0, multiply \
    }
#endif
#ifdef INTERFACE
#undef NETFOLD_PLUGIN_INTERFACE
#define NETFOLD_PLUGIN_INTERFACE INTERFACE
#endif

__attribute__((used)) static void multiply(void *left, const void *right, size_t count)
{
    uint32_t *a = left;
    const uint32_t *b = right;

    if (((uintptr_t)left | (uintptr_t)right) % 16 != 0)
        abort();
    for (; count > 0; count--, a += 3, b += 3) {
        a[1] = a[0] * b[1] + a[1] * b[2];
        a[0] *= b[0];
        a[2] *= b[2];
    }
}

static const netfold_operator operators[] = {OPERATORS};

NETFOLD_PLUGIN(VERSION, operators);
