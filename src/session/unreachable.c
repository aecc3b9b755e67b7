#include "session/unreachable.h"

#include "base/address.h"

#define SKIPPED_FOR (60 * NF_SECOND)

static struct nf_unreachable_entry *claim(struct nf_unreachable_cache *cache, const char *name)
{
    uint32_t hash = nf_host_hash(name);
    struct nf_unreachable_entry *entry = &cache->entries[hash % NF_LENGTH(cache->entries)];

    if (entry->hash != hash)
        *entry = (struct nf_unreachable_entry){hash};
    return entry;
}

void nf_unreachable_add(struct nf_unreachable_cache *cache, const char *name, nf_time now)
{
    claim(cache, name)->skipped_until = now + SKIPPED_FOR;
}

bool nf_unreachable_has(const struct nf_unreachable_cache *cache, const char *name, nf_time now)
{
    uint32_t hash = nf_host_hash(name);
    const struct nf_unreachable_entry *entry = &cache->entries[hash % NF_LENGTH(cache->entries)];

    return entry->hash == hash && now < entry->skipped_until;
}

bool nf_unreachable_report(struct nf_unreachable_cache *cache, const char *name)
{
    struct nf_unreachable_entry *entry = claim(cache, name);
    bool is_news = !entry->reported;

    entry->reported = true;
    return is_news;
}

bool nf_unreachable_remove(struct nf_unreachable_cache *cache, const char *name)
{
    uint32_t hash = nf_host_hash(name);
    struct nf_unreachable_entry *entry = &cache->entries[hash % NF_LENGTH(cache->entries)];
    bool was_reported = entry->hash == hash && entry->reported;

    if (entry->hash == hash)
        *entry = (struct nf_unreachable_entry){0};
    return was_reported;
}
