/* netfold completion: prints a shell's script, and answers that script's questions.
 *
 * An answer's first line says what the word under the cursor may be: "nothing", "files",
 * "directories", "command N" if another command's line starts at word N, or "words". The lines
 * after "words" are the candidates, each as WORD or WORD:DESCRIPTION. */
#include "cli/cli.h"
#include "util/embed.h"

#include <stdio.h>
#include <string.h>

NF_EMBED(bash_script, NF_SCRIPT_FOLDER "/netfold.bash");
NF_EMBED(zsh_script, NF_SCRIPT_FOLDER "/netfold.zsh");

/* The words after the program's name. The last one is being typed. */
static struct {
    char **first;
    char **next; /* The first after the command's name. */
    char **last;
} line;

static bool is_begun(const char *dashes, const char *word)
{
    char whole[64];

    snprintf(whole, sizeof whole, "%s%s", dashes, word);
    return strncmp(whole, *line.last, strlen(*line.last)) == 0;
}

static void offer(const char *dashes, const char *word, const char *description)
{
    if (is_begun(dashes, word))
        printf("%s%s%s%s\n", dashes, word, description ? ":" : "", description ? description : "");
}

/* ---- Options and operands ---- */

/* Returns the option whose value is the rest of the word, or else the next word. */
static const struct nf_option *find_valued(const struct nf_option *option, const char *word)
{
    size_t length = strcspn(word, "=");

    for (; option->name; option++) {
        bool is_long = word[1] == '-' && length == strlen(option->name) + 2 &&
                       strncmp(word + 2, option->name, length - 2) == 0;

        if (option->value && (is_long || (option->letter && word[1] == option->letter)))
            return option;
    }
    return NULL;
}

static bool holds_value(const char *word)
{
    return word[1] == '-' ? strchr(word, '=') != NULL : word[2] != '\0';
}

static void complete_value(const struct nf_option *option)
{
    if (strstr(option->value, "FILE"))
        puts("files");
    else
        puts(strcmp(option->value, "DIR") == 0 ? "directories" : "nothing");
}

static void complete_option(const struct nf_option *options)
{
    const struct nf_option *valued = find_valued(options, *line.last);

    if (valued && holds_value(*line.last)) {
        complete_value(valued);
        return;
    }
    puts("words");
    for (; options->name; options++)
        offer("--", options->name, options->help);
    offer("--", "help", "print the usage");
}

/* `word` is the operand with this index, and may lie before the cursor only in another command. */
static void complete_operand(const struct nf_arguments *arguments, int index, char **word)
{
    if (index == 0 && arguments->choices) {
        puts("words");
        for (const char *const *choice = arguments->choices; *choice; choice++)
            offer("", *choice, NULL);
    } else if (index < arguments->wanted || arguments->takes_more) {
        puts("files");
    } else if (arguments->takes_command) {
        printf("command %td\n", word - line.first + 1);
    } else {
        puts("nothing");
    }
}

static void complete_arguments(const struct nf_option *options,
                               const struct nf_arguments *arguments)
{
    bool takes_options = true;
    int operands = 0;
    char **word = line.next;

    for (; word < line.last; word++) {
        if (!takes_options || (*word)[0] != '-' || !(*word)[1]) {
            if (arguments->takes_command && operands == arguments->wanted)
                break;
            operands++;
        } else if (strcmp(*word, "--") == 0) {
            takes_options = false;
        } else {
            const struct nf_option *valued = find_valued(options, *word);

            if (valued && !holds_value(*word) && ++word == line.last) {
                complete_value(valued);
                return;
            }
        }
    }
    if (word == line.last && takes_options && (*word)[0] == '-')
        complete_option(options);
    else
        complete_operand(arguments, operands, word);
}

/* ---- Commands ---- */

/* A command that also runs by itself takes files there, unless a part's name has been begun. */
static bool expects_part(const struct nf_command *command)
{
    if (!command->parts || line.next < line.last)
        return false;
    for (const struct nf_command *const *part = command->parts; *part; part++) {
        if (**line.last && is_begun("", nf_cli_last_word(*part)))
            return true;
    }
    return !command->run;
}

static void complete_part(const struct nf_command *command)
{
    puts("words");
    for (const struct nf_command *const *part = command->parts; *part; part++)
        offer("", nf_cli_last_word(*part), (*part)->summary);
    if (**line.last == '-')
        offer("--", "help", "list the commands");
    if (**line.last == '-' && command == &nf_command_netfold)
        offer("--", "version", "print the release");
}

static void complete(char **words)
{
    const struct nf_command *command = &nf_command_netfold;

    line.first = line.next = line.last = words;
    while (line.last[1])
        line.last++;
    while (line.next < line.last && nf_cli_find_part(command, *line.next))
        command = nf_cli_find_part(command, *line.next++);
    if (expects_part(command))
        complete_part(command);
    else if (command->run)
        nf_cli_inspect(command, complete_arguments);
    else
        puts("nothing");
}

static int run(int argc, char **argv)
{
    static const char *const shells[] = {"bash", "zsh", NULL};
    struct nf_arguments arguments = {.wanted = 1, .takes_more = true, .choices = shells};
    bool next = false;
    const struct nf_option options[] = {
        {"next", 0, NULL, "for the scripts: say what the last of the words may be", .flag = &next},
        {0},
    };

    nf_cli_parse(&nf_command_completion, options, argc, argv, &arguments);
    char **words = arguments.operands;
    if (next)
        complete(words);
    else if (strcmp(words[0], "bash") == 0 && !words[1])
        fputs(bash_script, stdout);
    else if (strcmp(words[0], "zsh") == 0 && !words[1])
        fputs(zsh_script, stdout);
    else
        return nf_cli_misuse(&nf_command_completion, "name one shell: bash or zsh");
    return NF_EXIT_OK;
}

const struct nf_command nf_command_completion = {
    .name = "completion",
    .summary = "print the completion script for bash or zsh",
    .usage = "(bash | zsh | --next -- WORD...)",
    .about = "The Debian package and 'cmake --install' put these scripts in place. Otherwise, add\n"
             "'source <(netfold completion bash)' to ~/.bashrc, or the same with zsh to ~/.zshrc,\n"
             "after compinit.",
    .example = "netfold completion bash",
    .run = run,
};
