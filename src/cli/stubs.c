/* Stubs for the commands whose libraries a build lacks. */
#include "cli/cli.h"

#define LEFT_OUT(command, library)                                                               \
    static int refuse_##command(int argc, char **argv)                                           \
    {                                                                                            \
        (void)argc;                                                                              \
        (void)argv;                                                                              \
        return nf_cli_fail("this netfold was built without " library ", so it has no '" #command \
                           "'");                                                                 \
    }                                                                                            \
    const struct nf_command nf_command_##command = {                                             \
        #command, "(left out, for want of " library ")", .run = refuse_##command};

#ifndef NF_HAS_XXHASH
LEFT_OUT(count, "xxHash")
LEFT_OUT(sketch, "xxHash")
LEFT_OUT(ec, "xxHash")
#elif !defined(NF_HAS_ISAL)
LEFT_OUT(ec, "ISA-L")
#endif
