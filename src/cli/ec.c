#include "base/units.h"
#include "cli/tool.h"
#include "client/launcher.h"
#include "tools/apps/erasure.h"

#include <stdio.h>
#include <string.h>

static const struct nf_command encode_command;
static const struct nf_command decode_command;
static const struct nf_command verify_command;
static const struct nf_command repair_command;

/* The commands that need no other rank still take `{rank}` under a launcher. */
static bool start_locally(struct nf_shards *shards, char **operands, size_t folder)
{
    struct nf_tool *tool = shards->tool;

    for (size_t i = 0; operands[i]; i++) {
        struct nf_identity identity;

        if (!strstr(operands[i], NF_RANK_MARK))
            continue;
        if (!nf_identity_read(&identity, &tool->error))
            return false;
        tool->error = identity.conflict;
        if (tool->error.status != NETFOLD_OK)
            return false;
        tool->rank = (int)identity.rank;
    }
    shards->folder = nf_tool_path(tool, operands[folder]);
    return true;
}

static int finish(struct nf_shards *shards, bool ok)
{
    nf_shards_close(shards);
    return nf_cli_leave(shards->tool, ok);
}

static int encode(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 2};
    struct nf_tool tool = {0};
    uint64_t k = 6;
    uint64_t m = 3;
    const struct nf_option options[] = {
        {"data", 'k', "K", "shards that it takes to restore the file (6)", .count = &k, .low = 1,
         .high = NF_EC_SHARDS_MAX - 1},
        {"parity", 'm', "M", "shards that may be lost (3)", .count = &m, .low = 1,
         .high = NF_EC_SHARDS_MAX - 1},
        {0},
    };

    nf_cli_parse(&encode_command, options, argc, argv, &arguments);
    if (k + m > NF_EC_SHARDS_MAX)
        return nf_cli_misuse(&encode_command, "a code has at most 255 shards");
    struct nf_shards shards = {&tool, .manifest = {(uint32_t)k, (uint32_t)m}};
    return finish(&shards,
                  start_locally(&shards, arguments.operands, 1) &&
                      nf_erasure_encode(&shards, nf_tool_path(&tool, arguments.operands[0])));
}

static int decode(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 2};
    struct nf_tool tool = {0};
    struct nf_shards shards = {&tool};

    nf_cli_parse(&decode_command, &(struct nf_option){0}, argc, argv, &arguments);
    return finish(&shards,
                  start_locally(&shards, arguments.operands, 0) &&
                      nf_erasure_decode(&shards, nf_tool_path(&tool, arguments.operands[1])));
}

static bool report_states(const struct nf_shards *shards, bool json)
{
    uint32_t count = nf_shard_count(&shards->manifest);
    json_t *states = json ? json_array() : NULL;
    uint32_t good = 0;

    for (uint32_t shard = 0; shard < count; shard++) {
        const char *state = nf_shard_state_name(shards->states[shard]);

        good += shards->states[shard] == NF_SHARD_GOOD;
        if (json)
            json_array_append_new(states, json_string(state));
        else
            printf("shard.%-3u %s\n", shard, state);
    }
    if (json)
        nf_cli_print_json(json_pack("{si sI sI sI so}", "version", 1, "k",
                                    (json_int_t)shards->manifest.k, "m",
                                    (json_int_t)shards->manifest.m, "size",
                                    (json_int_t)shards->manifest.size, "shards", states));
    fflush(stdout);
    return good == count ||
           nf_tool_fail(shards->tool,
                        "%u of the %u shards are good, and it takes %u to restore the others", good,
                        count, shards->manifest.k);
}

static int verify(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 1};
    struct nf_tool tool = {0};
    struct nf_shards shards = {&tool};
    bool json = false;
    const struct nf_option options[] = {NF_JSON_OPTION(json), {0}};

    nf_cli_parse(&verify_command, options, argc, argv, &arguments);
    return finish(&shards, start_locally(&shards, arguments.operands, 0) &&
                               nf_erasure_verify(&shards) && report_states(&shards, json));
}

static bool parse_lost(const char *const *lists, struct nf_shard_list *lost, struct nf_error *error)
{
    bool named[NF_EC_SHARDS_MAX] = {0};

    if (!*lists)
        return true;
    for (; *lists; lists++) {
        struct nf_word word;

        for (const char *list = *lists; nf_cli_next_word(&list, &word);) {
            uint64_t shard = 0;

            if (!nf_parse_count("--lost", word.text, 0, NF_EC_SHARDS_MAX - 1, &shard, error))
                return false;
            named[shard] = true;
        }
    }
    for (uint32_t shard = 0; shard < NF_EC_SHARDS_MAX; shard++) {
        if (named[shard])
            nf_shard_list_add(lost, shard);
    }
    return lost->count > 0 || nf_fail(error, NETFOLD_ERR_INVALID, "--lost names no shard");
}

static void report_repair(const struct nf_shards *shards, const struct nf_shard_list *lost,
                          bool json)
{
    json_t *lists[2] = {json_array(), json_array()};

    for (uint32_t i = 0; i < lost->count; i++) {
        bool was_good = shards->states[lost->at[i]] == NF_SHARD_GOOD;

        json_array_append_new(lists[was_good], json_integer(lost->at[i]));
        if (!json)
            printf("%s %s\n", nf_cli_printable(shards->files[lost->at[i]].path).message,
                   was_good ? "is good, and was left as it is" : "is repaired");
    }
    if (!json && lost->count == 0)
        puts("No shard is lost.");
    json_t *report =
        json_pack("{si so so sI}", "version", 1, "repaired", lists[0], "good", lists[1],
                  "shard_bytes", (json_int_t)nf_shard_size(&shards->manifest));
    if (json)
        nf_cli_print_json(nf_cli_add_traffic(report, shards->tool));
    else
        json_decref(report);
}

static int repair(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 1};
    struct nf_tool tool = {0};
    struct nf_shards shards = {&tool};
    struct nf_shard_list lost = {0};
    struct nf_error error;
    const char *lists[NF_EC_SHARDS_MAX + 1] = {0};
    bool json = false;
    const struct nf_option options[] = {
        {"lost", 0, "N[,...]", "the numbers of the shards to make again (all that are lost)",
         .texts = lists, .high = NF_EC_SHARDS_MAX},
        NF_JSON_OPTION(json),
        {0},
    };

    nf_cli_parse(&repair_command, options, argc, argv, &arguments);
    if (!parse_lost(lists, &lost, &error))
        return nf_cli_misuse(&repair_command, error.message);
    bool ok = nf_cli_join(&tool, arguments.operands);
    shards.folder = nf_tool_path(&tool, arguments.operands[0]);
    ok = ok && nf_erasure_repair(&shards, &lost);
    if (ok && tool.rank == 0)
        report_repair(&shards, &lost, json);
    return finish(&shards, ok);
}

static const struct nf_command encode_command = {
    .name = "ec encode",
    .summary = "cut a file into shards",
    .usage = "[-k K] [-m M] FILE DIR",
    .about =
        "Writes K + M shards, DIR/shard.0 and so on, and DIR/manifest.json with their checksums.\n"
        "Any K of them restore the file. It replaces nothing.",
    .example = "netfold ec encode -k 6 -m 3 archive.tar shards",
    .run = encode,
};

static const struct nf_command decode_command = {
    .name = "ec decode",
    .summary = "restore the file",
    .usage = "DIR FILE",
    .about = "Restores the file from the good shards in DIR, and names the bad ones that it meets.",
    .example = "netfold ec decode shards archive.tar",
    .run = decode,
};

static const struct nf_command verify_command = {
    .name = "ec verify",
    .summary = "check each shard",
    .usage = "[--json] DIR",
    .about = "Compares each shard with the manifest, and fails unless all are good.",
    .example = "netfold ec verify shards",
    .run = verify,
};

static const struct nf_command repair_command = {
    .name = "ec repair",
    .summary = "make lost shards again, inside the network",
    .usage = "DIR [--lost N[,...]] [--json]",
    .about =
        "Runs as every rank, best on K + 1. Each helper scales a shard that it has, the "
        "network adds\n"
        "them up, and rank 0 receives one shard's worth, checks it and writes it to its DIR.\n"
        "DIR may be each host's own, and {rank} in it stands for the rank. Without --lost, the\n"
        "ranks first check every shard, and repair those of which none has a good copy.",
    .example = "srun -n 7 netfold ec repair /data/shards",
    .run = repair,
};

const struct nf_command nf_command_ec = {
    .name = "ec",
    .summary = "erasure-code a file, and repair its shards",
    .about = "Keeps a file as shards of a Cauchy Reed-Solomon code.",
    .example = "netfold ec encode -k 6 -m 3 archive.tar shards",
    .parts = (const struct nf_command *const[]){&encode_command, &decode_command, &verify_command,
                                                &repair_command, NULL},
};
