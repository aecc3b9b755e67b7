#include "tools/doctor/job.h"

#include "base/process.h"
#include "client/job_name.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define JOIN_TIMEOUT "20s"
#define LISTED_MAX 20 /* Different findings of the hosts. */

netfold_comm *nf_doctor_join(struct nf_error *error)
{
    netfold_comm *comm = NULL;

    if (!nf_variable("NETFOLD_JOIN_TIMEOUT") && !nf_variable("NETFOLD_TIMEOUT"))
        setenv("NETFOLD_JOIN_TIMEOUT", JOIN_TIMEOUT, 1);
    nf_job_name_set_purpose("doctor");
    /* As another rank than 0, this call only keeps the library from repeating the doctor. */
    netfold_environment_check(1);
    netfold_status status = netfold_comm_create(&comm);
    if (status != NETFOLD_OK)
        nf_error_set(error, status, "%s", netfold_last_error());
    return comm;
}

/* ---- The hosts' names ---- */

/* Containers may all have one name, and then their addresses tell them apart. */
static bool gather_hosts(struct nf_job_report *report, netfold_comm *comm, struct nf_arena *arena)
{
    const struct nf_peer_table *peers = &comm->peers;
    struct nf_host_name *names = NF_NEW(arena, struct nf_host_name, comm->size);
    bool are_alike = false;

    names[comm->rank] = nf_host_name();
    if (netfold_allgather(comm, &names[comm->rank], names, sizeof *names) != NETFOLD_OK)
        return false;
    for (uint32_t rank = 0; rank < comm->size; rank++) {
        names[rank].text[HOST_NAME_MAX] = '\0';
        are_alike |= peers->machines[rank] > 0 && strcmp(names[rank].text, names->text) == 0;
    }
    report->hosts = NF_NEW(arena, const char *, comm->size);
    for (uint32_t rank = 0; rank < comm->size; rank++) {
        struct nf_address address = nf_peer_address(&peers->of[rank], 0, NULL);

        report->hosts[rank] = are_alike
                                  ? nf_arena_print(arena, "%s", nf_address_format(&address).text)
                                  : names[rank].text;
    }
    return true;
}

/* ---- The hosts' findings. Each is a key, so that those of many ranks become one. ---- */

struct tally {
    struct nf_arena *arena;
    NF_LIST(netfold_pair) pairs;
};

static int keep_pairs(void *context, const void *elements, uint64_t count)
{
    struct tally *tally = context;

    for (const netfold_pair *pair = elements; count-- > 0; pair++) {
        char *key = nf_arena_print(tally->arena, "%.*s", (int)pair->size, (const char *)pair->key);

        NF_PUSH(tally->arena, tally->pairs, (netfold_pair){key, pair->size, pair->value});
    }
    return 0;
}

/* A key starts with a letter by which problems sort before warnings. */
static bool tally_findings(const struct nf_doctor *doctor, netfold_comm *comm, int64_t value,
                           netfold_op op, struct tally *tally)
{
    NF_LIST(netfold_pair) pairs = {0};

    for (uint32_t i = 0; i < doctor->findings.count; i++) {
        const struct nf_finding *finding = &doctor->findings.at[i];

        if (finding->severity == NF_SEVERITY_OK)
            continue;
        char *key = nf_arena_print(doctor->arena, "%c%s\n%s%s%s",
                                   finding->severity == NF_SEVERITY_PROBLEM ? 'p' : 'w',
                                   finding->check, finding->text, finding->advice ? "\n" : "",
                                   finding->advice ? finding->advice : "");
        NF_PUSH(doctor->arena, pairs, (netfold_pair){key, strlen(key), {value}});
    }
    return netfold_reduce_by_key(comm, pairs.at, pairs.count, NETFOLD_INT64, op, NF_LEADER,
                                 keep_pairs, tally) == NETFOLD_OK;
}

static void report_shared(struct nf_doctor *doctor, const struct nf_job_report *report,
                          const char *key, uint32_t first, uint32_t count)
{
    char *rest = nf_arena_print(doctor->arena, "%s", key + 1);
    const char *check = strsep(&rest, "\n");
    const char *name = nf_job_report_name(report, first, doctor->arena);
    const char *where = count >= report->survey.ranks ? ""
                        : count == 1
                            ? nf_arena_print(doctor->arena, "%s: ", name)
                            : nf_arena_print(doctor->arena, "%s and %u more: ", name, count - 1);

    nf_doctor_report(doctor, check, key[0] == 'p' ? NF_SEVERITY_PROBLEM : NF_SEVERITY_WARNING,
                     "%s%s", where, rest);
}

static bool gather_findings(struct nf_doctor *doctor, netfold_comm *comm,
                            const struct nf_job_report *report)
{
    struct tally firsts = {doctor->arena};
    struct tally counts = {doctor->arena};

    if (!tally_findings(doctor, comm, comm->rank, NETFOLD_MIN, &firsts) ||
        !tally_findings(doctor, comm, 1, NETFOLD_SUM, &counts))
        return false;
    nf_doctor_keep_findings(doctor, 0, true);
    for (uint32_t i = 0; i < nf_min(nf_min(firsts.pairs.count, counts.pairs.count), LISTED_MAX);
         i++)
        report_shared(doctor, report, firsts.pairs.at[i].key,
                      (uint32_t)firsts.pairs.at[i].value.integer,
                      (uint32_t)counts.pairs.at[i].value.integer);
    if (firsts.pairs.count > LISTED_MAX)
        nf_doctor_report(doctor, "job", NF_SEVERITY_WARNING,
                         "the hosts have %u more findings\n'netfold doctor --local' lists a host's",
                         firsts.pairs.count - LISTED_MAX);
    return true;
}

const struct nf_job_report *nf_doctor_check_job(struct nf_doctor *doctor, netfold_comm *comm,
                                                nf_time duration, struct nf_error *error)
{
    struct nf_job_report *report = NF_NEW(doctor->arena, struct nf_job_report, 1);

    if (!nf_path_survey_take(&report->survey, doctor, comm, duration) ||
        !gather_hosts(report, comm, doctor->arena) || !gather_findings(doctor, comm, report)) {
        netfold_status status = netfold_comm_check(comm);

        nf_error_set(error, status == NETFOLD_OK ? NETFOLD_ERR_SYSTEM : status, "%s",
                     netfold_last_error());
        return NULL;
    }
    if (comm->rank == NF_LEADER)
        report->analysis = nf_model_analyse(&report->survey, doctor->arena);
    return report;
}
