/* A query or an answer as a whole: a tensor or an error, which travels in pieces. */
#ifndef NF_INFERENCE_QUERY_PARCEL_H
#define NF_INFERENCE_QUERY_PARCEL_H

#include "base/numbers.h"
#include "inference/query/datagram.h"

#define NF_PARCEL_DATA_MAX (64 * NF_MIB)

/* The elements follow, or an error's message. */
struct nf_contents {
    uint8_t status;
    uint8_t type;
    uint8_t axes;
    uint8_t modelled; /* by the photonic engine */
    uint32_t zero;
    uint64_t shape[NETFOLD_AXES_MAX];
};

#define NF_PARCEL_MAX (sizeof(struct nf_contents) + NF_PARCEL_DATA_MAX)

/* Zero is an empty one. */
struct nf_parcel {
    struct nf_contents *contents;
    uint32_t size;
    uint32_t pieces;
    uint32_t held;  /* all the pieces before this have come */
    uint8_t *marks; /* a bit for each piece that has */
};

/* Each replaces what it held. The first makes one that waits for its pieces. */
bool nf_parcel_expect(struct nf_parcel *parcel, uint32_t size, struct nf_error *error);
bool nf_parcel_pack(struct nf_parcel *parcel, const netfold_tensor *tensor, struct nf_error *error);
bool nf_parcel_pack_error(struct nf_parcel *parcel, const struct nf_error *error);
void nf_parcel_free(struct nf_parcel *parcel);

/* Returns whether the piece is one that it lacked. */
bool nf_parcel_take(struct nf_parcel *parcel, const struct nf_datagram *piece);

/* A bit for each piece that it lacks, of the burst from `first` on. */
uint32_t nf_parcel_lacks(const struct nf_parcel *parcel, uint32_t first);

static inline bool nf_parcel_is_whole(const struct nf_parcel *parcel)
{
    return parcel->contents && parcel->held == parcel->pieces;
}

/* The tensor points into the parcel. One that holds an error gives that. */
bool nf_parcel_unpack(const struct nf_parcel *parcel, netfold_tensor *tensor,
                      struct nf_error *error);

/* Sends the wanted pieces from `first` on, like `pattern`. Of a query's, only the last has the
 * turn. Returns how many. */
uint32_t nf_parcel_send(const struct nf_parcel *parcel, const struct nf_post *post,
                        struct nf_datagram pattern, uint32_t first, uint32_t wanted);

#endif
