/* What the commands share: their table entry, and reading their options. */
#ifndef NF_CLI_CLI_H
#define NF_CLI_CLI_H

#include "base/error.h"
#include "base/numbers.h"
#include "net/address.h"

#include <jansson.h>

enum {
    NF_EXIT_OK = 0,
    NF_EXIT_FAILURE = 1,
    NF_EXIT_USAGE = 2
};

struct nf_command {
    const char *name;
    const char *summary;
    const char *usage;   /* What follows the name in the usage line. */
    const char *about;   /* The paragraphs above the options. */
    const char *example; /* A whole command line. */
    int (*run)(int argc, char **argv);
    /* Its subcommands, ending with NULL. Any `run` serves where none of them is named. */
    const struct nf_command *const *parts;
    bool reports_variables; /* It warns of unknown variables itself, in its own format. */
};

extern const struct nf_command nf_command_netfold; /* The others are its parts. */
extern const struct nf_command nf_command_agg;
extern const struct nf_command nf_command_bench;
extern const struct nf_command nf_command_completion;
extern const struct nf_command nf_command_controller;
extern const struct nf_command nf_command_count;
extern const struct nf_command nf_command_doctor;
extern const struct nf_command nf_command_ec;
extern const struct nf_command nf_command_exec;
extern const struct nf_command nf_command_infer;
extern const struct nf_command nf_command_keygen;
extern const struct nf_command nf_command_lab;
extern const struct nf_command nf_command_optics;
extern const struct nf_command nf_command_plan;
extern const struct nf_command nf_command_reduce;
extern const struct nf_command nf_command_run;
extern const struct nf_command nf_command_sim;
extern const struct nf_command nf_command_sketch;
extern const struct nf_command nf_command_status;
extern const struct nf_command nf_command_token;
extern const struct nf_command nf_command_topo;

/* Exactly one of the pointers is set. A count or a size lies from `low` to `high`. */
struct nf_option {
    const char *name;
    char letter;       /* 0 if it has no short form. */
    const char *value; /* The value's name in the help, or NULL for a flag. */
    const char *help;
    bool *flag;
    const char **text;
    /* For an option that may be given up to `high` times. The array must start zeroed. */
    const char **texts;
    uint64_t *count;
    uint64_t *size;
    uint64_t *rate;
    nf_time *duration;
    double *fraction;
    uint64_t low;
    uint64_t high;
};

// clang-format off
#define NF_JSON_OPTION(wanted) {"json", 0, NULL, "print JSON", .flag = &(wanted)}
// clang-format on

/* The words that are not options: `wanted` operands, then more of them or a command to run. */
struct nf_arguments {
    int wanted;
    bool optional;
    bool takes_more;
    bool takes_command;
    const char *const *choices; /* For completion: what the first operand may be, then NULL. */
    char **operands;            /* The list ends with NULL. */
    char **command;
};

/* A part's name starts with its whole's. This is the rest. */
const char *nf_cli_last_word(const struct nf_command *part);

/* Returns NULL if the command has no such part. */
const struct nf_command *nf_cli_find_part(const struct nf_command *command, const char *word);

/* Starts the command, but its call of nf_cli_parse() hands its tables to the inspector, and exits.
 * So a command must have no effect before that call. */
typedef void nf_cli_inspector(const struct nf_option *options,
                              const struct nf_arguments *arguments);
void nf_cli_inspect(const struct nf_command *command, nf_cli_inspector *inspector);

/* Runs the command, or the part of it that the first argument names. */
int nf_cli_run(const struct nf_command *command, int argc, char **argv);

/* Exits after --help, and on wrong usage. `options` ends with one that has no name. */
void nf_cli_parse(const struct nf_command *command, const struct nf_option *options, int argc,
                  char **argv, struct nf_arguments *arguments);

/* These print the message, and return the exit status. */
int nf_cli_misuse(const struct nf_command *command, const char *message);
int nf_cli_fail(const char *message);

/* Exits on wrong usage, and with a failure if the name cannot be resolved. */
struct nf_endpoint nf_cli_read_endpoint(const struct nf_command *command, const char *flag,
                                        const char *text, uint16_t port);

/* nf_cli_next_word() takes the next word of a comma-separated list. After the last word, `*list` is
 * NULL, and it returns false. */
struct nf_word {
    char text[64];
};
bool nf_cli_next_word(const char **list, struct nf_word *word);

/* As json_dumpf(), but it escapes all characters that are not printable. */
void nf_cli_write_json(FILE *to, const json_t *value, size_t flags);

/* Prints the value, and frees it. */
void nf_cli_print_json(json_t *value);

/* For a list that may be too long to hold: prints and frees the object, but leaves it open, with
 * the list begun as its last key. */
void nf_cli_begin_list(FILE *to, json_t *object, const char *key);
#define NF_LIST_END "\n  ]\n}\n"

/* Returns a user's text without its control characters. */
struct nf_error nf_cli_printable(const char *text);

#endif
