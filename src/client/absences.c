#include "client/absences.h"

#include "base/clock.h"
#include "net/address.h"

#include <pthread.h>

#define RECENT (60 * NF_SECOND)

/* By the name's hash. Two that collide only cost another warning. */
static struct absence {
    uint32_t hash;
    nf_time recent_until;
} absences[NF_AGGREGATORS_MAX];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Returns with the lock. */
static struct absence *find(const char *name, bool *known)
{
    uint32_t hash = nf_host_hash(name);
    struct absence *absence = &absences[hash % NF_AGGREGATORS_MAX];

    pthread_mutex_lock(&lock);
    *known = absence->hash == hash;
    return absence;
}

bool nf_absence_note(const char *name, bool unreachable)
{
    bool known = false;
    struct absence *absence = find(name, &known);

    *absence = (struct absence){nf_host_hash(name), unreachable ? nf_now() + RECENT : 0};
    pthread_mutex_unlock(&lock);
    return !known;
}

bool nf_absence_is_recent(const char *name)
{
    bool known = false;
    nf_time until = find(name, &known)->recent_until;

    pthread_mutex_unlock(&lock);
    return known && nf_now() < until;
}

bool nf_absence_end(const char *name)
{
    bool known = false;
    struct absence *absence = find(name, &known);

    if (known)
        *absence = (struct absence){0};
    pthread_mutex_unlock(&lock);
    return known;
}
