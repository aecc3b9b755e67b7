#include "base/known_variables.h"

#include "base/numbers.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define PREFIX "NETFOLD_"
#define NAME_SIZE sizeof((struct nf_unknown_variable){0}.name)

/* A test holds this list to the sources and to docs/variables.md. */
static const char *const settings[] = {
    "NETFOLD_ACCEPT_TIMEOUT", "NETFOLD_ADVERTISE", "NETFOLD_AGG",         "NETFOLD_COMPRESS",
    "NETFOLD_CONTROLLER",     "NETFOLD_DSCP",      "NETFOLD_ENCRYPT",     "NETFOLD_GSO",
    "NETFOLD_IFACE",          "NETFOLD_INSECURE",  "NETFOLD_JOB",         "NETFOLD_JOIN_TIMEOUT",
    "NETFOLD_KEY_FILE",       "NETFOLD_LANES",     "NETFOLD_NODE",        "NETFOLD_ONNXRUNTIME",
    "NETFOLD_PLAN",           "NETFOLD_PLUGINS",   "NETFOLD_PORTS",       "NETFOLD_RANK",
    "NETFOLD_REPRODUCIBLE",   "NETFOLD_REQUIRE",   "NETFOLD_SHM",         "NETFOLD_SIZE",
    "NETFOLD_SOCKET_BUFFER",  "NETFOLD_SPLIT",     "NETFOLD_STATS",       "NETFOLD_THREADS",
    "NETFOLD_TIMEOUT",        "NETFOLD_TRACE",     "NETFOLD_TRACE_LIMIT", "NETFOLD_TRANSPORT",
    "NETFOLD_WEIGHT",         "NETFOLD_WIRE",
};

/* Patterns of the environment's entries that are no mistakes, and are never suggested. */
static const char *const exempt[] = {
    /* The command sets these for the programs that it starts. */
    "NETFOLD_EXEC=*",
    "NETFOLD_WARNED=*",
    /* The tests and the benchmarks read these. */
    "NETFOLD_BUILD=*",
    "NETFOLD_RANKS_BUILD=*",
    "NETFOLD_TEST_*",
    /* Kubernetes sets these in every pod, for a Service whose name starts with "netfold". */
    "*_SERVICE_HOST=*",
    "*_SERVICE_PORT[=_]*",
    "*_PORT=*://*",
    "*_PORT_[0-9]*_TCP[=_]*",
    "*_PORT_[0-9]*_UDP[=_]*",
    "*_PORT_[0-9]*_SCTP[=_]*",
};

/* As everywhere, an empty variable counts as unset. */
static bool is_unknown(const char *entry)
{
    size_t length = strcspn(entry, "=");

    if (strncmp(entry, PREFIX, strlen(PREFIX)) != 0 || !entry[length] || !entry[length + 1])
        return false;
    for (size_t i = 0; i < NF_LENGTH(settings); i++) {
        if (strlen(settings[i]) == length && strncmp(entry, settings[i], length) == 0)
            return false;
    }
    for (size_t i = 0; i < NF_LENGTH(exempt); i++) {
        if (fnmatch(exempt[i], entry, 0) == 0)
            return false;
    }
    return true;
}

/* The share of the two names that their longest common subsequence covers. Unlike an edit distance,
 * it does not favour short names, so KEY leads to KEY_FILE and not to AGG. */
static double similarity(const char *given, const char *known)
{
    size_t length = strlen(given);
    uint64_t common[NAME_SIZE] = {0}; /* For each prefix of `given`. */

    for (const char *letter = known; *letter; letter++) {
        uint64_t diagonal = 0;

        for (size_t i = 1; i <= length; i++) {
            uint64_t above = common[i];
            bool matches = toupper((unsigned char)given[i - 1]) == *letter;

            common[i] = matches ? diagonal + 1 : nf_max(above, common[i - 1]);
            diagonal = above;
        }
    }
    return 2 * (double)common[length] / (double)(length + strlen(known));
}

static const char *find_nearest(const char *name)
{
    const char *nearest = settings[0];
    double best = 0;

    for (size_t i = 0; i < NF_LENGTH(settings); i++) {
        double score = similarity(name + strlen(PREFIX), settings[i] + strlen(PREFIX));

        if (score > best) {
            best = score;
            nearest = settings[i];
        }
    }
    return nearest;
}

bool nf_unknown_variable_next(struct nf_unknown_variable *unknown)
{
    while (environ && environ[unknown->next]) {
        const char *entry = environ[unknown->next++];

        if (is_unknown(entry)) {
            snprintf(unknown->name, sizeof unknown->name, "%.*s", (int)strcspn(entry, "="), entry);
            unknown->nearest = find_nearest(unknown->name);
            return true;
        }
    }
    return false;
}
