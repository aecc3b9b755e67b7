#include "tools/apps/gzip.h"

#ifdef NF_HAS_ISAL
#include "util/arena.h"

#include <isa-l/igzip_lib.h>
#include <stdlib.h>

#define FIRST_BYTE 0x1f

enum phase {
    BETWEEN_MEMBERS,
    IN_HEADER,
    IN_BODY,
    IN_PADDING /* Zeros may follow the last member. */
};

struct nf_gzip {
    struct nf_reader *packed;
    enum phase phase;
    struct isal_gzip_header header;
    struct inflate_state state;
};

struct nf_gzip *nf_gzip_create(struct nf_reader *packed, struct nf_error *error)
{
    struct nf_gzip *gzip = nf_need(calloc(1, sizeof *gzip));

    (void)error;
    gzip->packed = packed;
    isal_inflate_init(&gzip->state);
    return gzip;
}

/* Each of these three steps takes some of the input, and returns NULL or what is wrong with it. */
static const char *start_member(struct nf_gzip *gzip)
{
    struct inflate_state *state = &gzip->state;

    if (*state->next_in == 0) {
        gzip->phase = IN_PADDING;
        state->next_in++;
        return NULL;
    }
    if (gzip->phase == IN_PADDING || *state->next_in != FIRST_BYTE)
        return "other data follows the gzip data";
    isal_inflate_reset(state);
    state->crc_flag = ISAL_GZIP_NO_HDR_VER;
    gzip->header = (struct isal_gzip_header){0};
    gzip->phase = IN_HEADER;
    return NULL;
}

/* isal_inflate() would read the header too, but it forgets the flags of one that comes in parts. */
static const char *read_header(struct nf_gzip *gzip)
{
    bool is_dry = gzip->state.avail_in == 0;
    int status = isal_read_gzip_header(&gzip->state, &gzip->header);

    if (status == ISAL_END_INPUT)
        return is_dry ? "it ends within a gzip header" : NULL;
    gzip->phase = IN_BODY;
    return status == ISAL_DECOMP_OK ? NULL : "a gzip header is not valid";
}

static const char *read_body(struct nf_gzip *gzip)
{
    struct inflate_state *state = &gzip->state;
    bool is_dry = state->avail_in == 0;
    uint32_t room = state->avail_out;
    int status = isal_inflate(state);

    if (status != ISAL_DECOMP_OK)
        return status == ISAL_INCORRECT_CHECKSUM ? "its gzip checksum does not match"
                                                 : "its gzip data is not valid";
    if (state->block_state == ISAL_BLOCK_FINISH)
        gzip->phase = BETWEEN_MEMBERS;
    else if (is_dry && state->avail_out == room)
        return "it ends within the gzip data";
    return NULL;
}

bool nf_gzip_read(struct nf_gzip *gzip, char *bytes, size_t *size, struct nf_error *error)
{
    struct nf_reader *packed = gzip->packed;
    struct inflate_state *state = &gzip->state;

    state->next_out = (uint8_t *)bytes;
    state->avail_out = (uint32_t)*size;
    while (state->avail_out > 0) {
        bool in_member = gzip->phase == IN_HEADER || gzip->phase == IN_BODY;

        if (!nf_reader_refill(packed, error))
            return false;
        if (packed->at == packed->end && !in_member)
            break;
        state->next_in = (uint8_t *)packed->at;
        state->avail_in = (uint32_t)(packed->end - packed->at);
        const char *fault = !in_member                 ? start_member(gzip)
                            : gzip->phase == IN_HEADER ? read_header(gzip)
                                                       : read_body(gzip);
        if (fault)
            return nf_fail(error, NETFOLD_ERR_INVALID, "%s is damaged or cut short: %s",
                           packed->path, fault);
        packed->at = (char *)state->next_in;
    }
    *size -= state->avail_out;
    return true;
}

#else
#pragma GCC diagnostic ignored "-Wunused-parameter"

struct nf_gzip *nf_gzip_create(struct nf_reader *packed, struct nf_error *error)
{
    nf_error_set(error, NETFOLD_ERR_SYSTEM,
                 "this netfold was built without ISA-L, so it cannot read %s", packed->path);
    return NULL;
}

bool nf_gzip_read(struct nf_gzip *gzip, char *bytes, size_t *size, struct nf_error *error)
{
    __builtin_trap();
}

#endif
