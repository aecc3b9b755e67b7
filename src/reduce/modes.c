#include "reduce/modes.h"

#include "base/units.h"
#include "base/variables.h"

const char *nf_reproducible_name(unsigned mode)
{
    static const char *const names[NF_REPRODUCIBLE_COUNT] = {"default", "off", "ordered",
                                                             "invariant"};

    return mode < NF_REPRODUCIBLE_COUNT ? names[mode] : "unknown";
}

const char *nf_wire_name(unsigned mode)
{
    static const char *const names[NF_WIRE_COUNT] = {"native", "bf16", "fixed32", "int8", "int4"};

    return mode < NF_WIRE_COUNT ? names[mode] : "unknown";
}

const char *nf_compress_name(unsigned mode)
{
    static const char *const names[NF_COMPRESS_COUNT] = {"auto", "on", "off"};

    return mode < NF_COMPRESS_COUNT ? names[mode] : "unknown";
}

static bool read_mode(const char *given, const char *name, const char *(*name_of)(unsigned),
                      unsigned count, uint8_t *mode, struct nf_error *error)
{
    const char *text = nf_variable_unless(given, name);
    unsigned value = 0;

    if (text && !nf_parse_choice(name, text, name_of, count, &value, error))
        return false;
    *mode = (uint8_t)value;
    return true;
}

bool nf_modes_read(struct nf_modes *modes, struct nf_error *error)
{
    return nf_modes_choose(modes, &(netfold_options){0}, error);
}

bool nf_modes_choose(struct nf_modes *modes, const netfold_options *options, struct nf_error *error)
{
    if (!read_mode(options->reproducible, "NETFOLD_REPRODUCIBLE", nf_reproducible_name,
                   NF_REPRODUCIBLE_COUNT, &modes->reproducible, error) ||
        !read_mode(options->wire, "NETFOLD_WIRE", nf_wire_name, NF_WIRE_COUNT, &modes->wire,
                   error) ||
        !read_mode(options->compress, "NETFOLD_COMPRESS", nf_compress_name, NF_COMPRESS_COUNT,
                   &modes->compress, error))
        return false;
    return modes->reproducible != NF_REPRODUCIBLE_INVARIANT || modes->wire == NF_WIRE_NATIVE ||
           nf_fail(error, NETFOLD_ERR_INVALID,
                   "NETFOLD_REPRODUCIBLE=invariant cannot go with NETFOLD_WIRE=%s, whose bits "
                   "depend on the plan",
                   nf_wire_name(modes->wire));
}
