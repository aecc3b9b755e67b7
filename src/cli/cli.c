#include "cli/cli.h"

#include "base/known_variables.h"
#include "base/log.h"
#include "base/units.h"
#include "base/utf8.h"
#include "util/arena.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OPTIONS_MAX 32
#define LONG_ONLY 256 /* getopt's code for an option without a letter is this plus its index */

int nf_cli_misuse(const struct nf_command *command, const char *message)
{
    nf_log("%s", message);
    fprintf(stderr, "Usage: netfold %s %s\nSee 'netfold %s --help'.\n", command->name,
            command->usage, command->name);
    return NF_EXIT_USAGE;
}

int nf_cli_fail(const char *message)
{
    nf_log("%s", message);
    return NF_EXIT_FAILURE;
}

struct nf_endpoint nf_cli_read_endpoint(const struct nf_command *command, const char *flag,
                                        const char *text, uint16_t port)
{
    struct nf_endpoint endpoint = {0};
    struct nf_error error;

    if (!nf_endpoint_parse(flag, text, port, &endpoint, &error))
        exit(error.status == NETFOLD_ERR_INVALID ? nf_cli_misuse(command, error.message)
                                                 : nf_cli_fail(error.message));
    return endpoint;
}

bool nf_cli_next_word(const char **list, struct nf_word *word)
{
    if (!*list)
        return false;
    size_t size = strcspn(*list, ",");
    snprintf(word->text, sizeof word->text, "%.*s", (int)size, *list);
    *list = (*list)[size] ? *list + size + 1 : NULL;
    return true;
}

/* Jansson hands over whole characters. It has escaped C0 in strings, so what is left is layout. */
static int write_escaped(const char *text, size_t size, void *to)
{
    size_t written = 0;

    for (size_t at = 0; at < size;) {
        struct nf_character next = nf_utf8_read(text + at, size - at);

        if (!next.is_printable && next.code >= ' ') {
            fwrite(text + written, 1, at - written, to);
            fprintf(to, "\\u%04X", next.code);
            written = at + next.size;
        }
        at += next.size;
    }
    fwrite(text + written, 1, size - written, to);
    return ferror(to) ? -1 : 0;
}

void nf_cli_write_json(FILE *to, const json_t *value, size_t flags)
{
    json_dump_callback(value, write_escaped, to, flags);
}

void nf_cli_print_json(json_t *value)
{
    nf_cli_write_json(stdout, value, JSON_INDENT(2) | JSON_REAL_PRECISION(10));
    putchar('\n');
    json_decref(value);
}

void nf_cli_begin_list(FILE *to, json_t *object, const char *key)
{
    fputs("{\n  ", to);
    nf_cli_write_json(to, object, JSON_EMBED | JSON_REAL_PRECISION(10));
    fprintf(to, ",\n  \"%s\": [", key);
    json_decref(object);
}

struct nf_error nf_cli_printable(const char *text)
{
    struct nf_error printable;

    nf_error_set(&printable, NETFOLD_OK, "%s", text);
    return printable;
}

static bool append(const struct nf_option *option, const char *text, struct nf_error *error)
{
    for (uint64_t i = 0; i < option->high; i++) {
        if (!option->texts[i]) {
            option->texts[i] = text;
            return true;
        }
    }
    return nf_fail(error, NETFOLD_ERR_INVALID, "--%s is given too often", option->name);
}

static void print_help(const struct nf_command *command, const struct nf_option *options)
{
    printf("Usage: netfold %s %s\n\n%s\n\nOptions:\n", command->name, command->usage,
           command->about);
    for (const struct nf_option *option = options; option->name; option++) {
        char words[64];

        snprintf(words, sizeof words, "--%s %s", option->name, option->value ? option->value : "");
        if (option->letter)
            printf("  -%c, %-23s %s\n", option->letter, words, option->help);
        else
            printf("      %-23s %s\n", words, option->help);
    }
    printf("  -h, %-23s %s\n\nExample:\n  %s\n", "--help", "print this", command->example);
}

static bool store(const struct nf_option *option, const char *text, struct nf_error *error)
{
    char name[64];

    snprintf(name, sizeof name, "--%s", option->name);
    if (option->count)
        return nf_parse_count(name, text, option->low, option->high, option->count, error);
    if (option->size)
        return nf_parse_size(name, text, option->low, option->high, option->size, error);
    if (option->rate)
        return nf_parse_rate(name, text, option->rate, error);
    if (option->duration)
        return nf_parse_duration(name, text, option->duration, error);
    if (option->fraction)
        return nf_parse_fraction(name, text, option->fraction, error);
    if (option->texts)
        return append(option, text, error);
    if (option->text)
        *option->text = text;
    else
        *option->flag = true;
    return true;
}

struct getopt_tables {
    char letters[4 + 2 * OPTIONS_MAX];
    struct option words[OPTIONS_MAX + 2];
};

static int code_of(const struct nf_option *options, int index)
{
    return options[index].letter ? options[index].letter : LONG_ONLY + index;
}

/* The leading '-' hands over operands in place, so that parsing can stop at the command. */
static struct getopt_tables make_tables(const struct nf_option *options)
{
    struct getopt_tables tables = {"-:h", {{"help", no_argument, NULL, 'h'}}};
    int length = 3;

    for (int i = 0; options[i].name; i++) {
        tables.words[i + 1] =
            (struct option){options[i].name, options[i].value ? required_argument : no_argument,
                            NULL, code_of(options, i)};
        if (options[i].letter)
            tables.letters[length++] = options[i].letter;
        if (options[i].letter && options[i].value)
            tables.letters[length++] = ':';
    }
    return tables;
}

/* getopt also accepts a prefix of a name, which an option in a later release could make ambiguous.
 * So prefixes are refused. */
static bool is_cut_short(const struct nf_option *option, const char *word)
{
    return word[1] == '-' && strcspn(word + 2, "=") != strlen(option->name);
}

static bool take_option(const struct nf_option *options, int code, const char *word,
                        struct nf_error *error)
{
    for (int i = 0; options[i].name; i++) {
        if (code_of(options, i) == code && !is_cut_short(&options[i], word))
            return store(&options[i], optarg, error);
    }
    return nf_fail(error, NETFOLD_ERR_INVALID,
                   code == ':' ? "%.64s needs a value" : "unknown option %.64s", word);
}

static bool has_room(const struct nf_arguments *arguments, int operands)
{
    return operands < arguments->wanted || arguments->takes_more;
}

static bool take_rest(char **rest, int operands, struct nf_arguments *arguments,
                      struct nf_error *error)
{
    while (*rest && has_room(arguments, operands) && !arguments->takes_command)
        arguments->operands[operands++] = *rest++;
    arguments->operands[operands] = NULL;
    arguments->command = rest;
    if (operands < arguments->wanted && !arguments->optional)
        return nf_fail(error, NETFOLD_ERR_INVALID, "an argument is missing");
    if (arguments->takes_command)
        return *rest || nf_fail(error, NETFOLD_ERR_INVALID, "the command to run is missing");
    return !*rest || nf_fail(error, NETFOLD_ERR_INVALID, "unexpected argument '%.64s'", *rest);
}

static nf_cli_inspector *current_inspector;

void nf_cli_inspect(const struct nf_command *command, nf_cli_inspector *inspector)
{
    current_inspector = inspector;
    command->run(1, (char *[]){(char *)command->name, NULL});
}

/* The operands move to the front of `argv`, over words that have been read. */
void nf_cli_parse(const struct nf_command *command, const struct nf_option *options, int argc,
                  char **argv, struct nf_arguments *arguments)
{
    struct getopt_tables tables = make_tables(options);
    struct nf_error error;
    int operands = 0;

    if (current_inspector) {
        current_inspector(options, arguments);
        exit(NF_EXIT_OK);
    }
    arguments->operands = argv;
    for (;;) {
        const char *word = argv[optind];
        int code = getopt_long(argc, argv, tables.letters, tables.words, NULL);

        if (code == 'h') {
            print_help(command, options);
            exit(NF_EXIT_OK);
        }
        if (code == -1 || (code == 1 && !has_room(arguments, operands))) {
            if (take_rest(argv + optind - (code == 1), operands, arguments, &error))
                return;
            break;
        }
        if (code == 1)
            arguments->operands[operands++] = optarg;
        else if (!take_option(options, code, word, &error))
            break;
    }
    exit(nf_cli_misuse(command, error.message));
}

/* Tells the programs that this one starts, and the libraries that it loads, not to warn again. */
static void mark_variables_warned(void)
{
    struct nf_unknown_variable unknown = {0};
    struct nf_arena arena = {0};
    const char *names = NULL;

    while (nf_unknown_variable_next(&unknown))
        names =
            nf_arena_print(&arena, "%s%s%s", names ? names : "", names ? " " : "", unknown.name);
    if (names)
        setenv("NETFOLD_WARNED", names, 1);
    nf_arena_free(&arena);
}

/* ---- Commands that have parts. ---- */

const char *nf_cli_last_word(const struct nf_command *part)
{
    const char *space = strrchr(part->name, ' ');

    return space ? space + 1 : part->name;
}

const struct nf_command *nf_cli_find_part(const struct nf_command *command, const char *word)
{
    for (const struct nf_command *const *part = command->parts; part && *part; part++) {
        if (strcmp(word, nf_cli_last_word(*part)) == 0)
            return *part;
    }
    return NULL;
}

static void list_parts(const struct nf_command *command, FILE *to)
{
    fprintf(to, "Usage: netfold %s%sCOMMAND [OPTION...]\n\n%s\n\nCommands:\n", command->name,
            *command->name ? " " : "", command->about);
    for (const struct nf_command *const *part = command->parts; *part; part++)
        fprintf(to, "  %-10s %s\n", nf_cli_last_word(*part), (*part)->summary);
    fprintf(to, "\nEach command has --help.\n\nExample:\n  %s\n", command->example);
}

/* For a command that does nothing by itself, where `word` is NULL or names none of its parts. */
static int explain_parts(const struct nf_command *command, const char *word)
{
    if (word && (!strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help"))) {
        list_parts(command, stdout);
        return NF_EXIT_OK;
    }
    if (word)
        nf_log("unknown command '%.400s'; see 'netfold %s%s--help'", word, command->name,
               *command->name ? " " : "");
    else
        list_parts(command, stderr);
    return NF_EXIT_USAGE;
}

int nf_cli_run(const struct nf_command *command, int argc, char **argv)
{
    for (; argc > 1 && nf_cli_find_part(command, argv[1]); argc--, argv++)
        command = nf_cli_find_part(command, argv[1]);
    if (!command->run)
        return explain_parts(command, argc > 1 ? argv[1] : NULL);
    if (!command->reports_variables)
        netfold_environment_check(0);
    mark_variables_warned();
    return command->run(argc, argv);
}
