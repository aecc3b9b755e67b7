#include "net_keys.h"

#include "base/units.h"
#include "base/variables.h"

#include <string.h>

#define PURPOSE "netfold nccl net"
#define CHECK_PURPOSE "key check"

static bool bind_key_file(struct nf_net_keys *keys, const void *context, size_t size,
                          struct nf_error *error)
{
    struct nf_key file;
    struct nf_key net = {0};
    bool ok = nf_key_load(&file, nf_variable("NETFOLD_KEY_FILE"), error) &&
              nf_key_derive(&file, PURPOSE, strlen(PURPOSE), net.secret, error) &&
              nf_key_derive(&net, context, size, keys->bound.secret, error);

    explicit_bzero(&file, sizeof file);
    explicit_bzero(&net, sizeof net);
    return ok;
}

bool nf_net_keys_init(struct nf_net_keys *keys, const void *context, size_t size,
                      struct nf_error *error)
{
    struct nf_net_offer *offer = &keys->offer;
    uint8_t check[NF_SECRET_SIZE];
    bool encrypts = true;

    *keys = (struct nf_net_keys){0};
    if (!nf_switch_read("NETFOLD_ENCRYPT", &encrypts, error))
        return false;
    if (!encrypts)
        return true;
    if (!bind_key_file(keys, context, size, error) ||
        !nf_key_derive(&keys->bound, CHECK_PURPOSE, strlen(CHECK_PURPOSE), check, error) ||
        !nf_random_bytes(keys->pair.private_key, sizeof keys->pair.private_key, error) ||
        !nf_key_pair_complete(&keys->pair, error))
        return false;
    offer->encrypts = true;
    memcpy(offer->key_check, check, sizeof offer->key_check);
    memcpy(offer->public_key, keys->pair.public_key, sizeof offer->public_key);
    return true;
}

bool nf_net_keys_match(const struct nf_net_keys *keys, const struct nf_net_offer *other,
                       struct nf_error *error)
{
    const struct nf_net_offer *own = &keys->offer;

    if (own->encrypts != other->encrypts)
        return nf_fail(error, NETFOLD_ERR_KEY, "NETFOLD_ENCRYPT is %s",
                       own->encrypts ? "on here, and off there" : "off here, and on there");
    return memcmp(own->key_check, other->key_check, sizeof own->key_check) == 0 ||
           nf_fail(error, NETFOLD_ERR_KEY,
                   "the ranks have different keys in NETFOLD_KEY_FILE, or only one has it set");
}

bool nf_net_keys_agree(struct nf_net_keys *keys, const struct nf_net_offer *other,
                       struct nf_error *error)
{
    uint8_t shared[NF_AEAD_SECRET_SIZE];
    bool ok = !keys->offer.encrypts ||
              (nf_key_pair_agree(&keys->pair, other->public_key, shared, error) &&
               nf_key_derive(&keys->bound, shared, sizeof shared, keys->agreed.secret, error));

    explicit_bzero(shared, sizeof shared);
    return ok;
}

/* A hello is longer than the labels of the records' keys, so its tag gives none of them away. */
bool nf_net_keys_sign(const struct nf_net_keys *keys, const void *hello, size_t size,
                      uint8_t tag[NF_AEAD_TAG_SIZE], struct nf_error *error)
{
    uint8_t digest[NF_SECRET_SIZE] = {0};
    bool ok = !keys->offer.encrypts || nf_key_derive(&keys->agreed, hello, size, digest, error);

    memcpy(tag, digest, NF_AEAD_TAG_SIZE);
    return ok;
}
