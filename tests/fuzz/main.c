/* FUZZ=TARGET fuzzer FILE... With libFuzzer, that has main(). Without, each file is run once.
 * It leaves scratch files in the working folder. */
#include "fuzz.h"

#include "base/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

const char *as_file(const char *name, struct input input)
{
    int fd = open(name, O_WRONLY | O_CREAT | O_TRUNC, 0600);

    if (write(fd, input.bytes, input.size) != (ssize_t)input.size)
        abort();
    close(fd);
    return name;
}

bool passed(bool ok, const struct nf_error *error)
{
    if (!ok && (error->status == NETFOLD_OK || !error->message[0]))
        abort();
    return ok;
}

static const struct target *find_target(const char *name)
{
    const struct target *const families[] = {checkpoint_targets, file_targets,     packet_targets,
                                             query_targets,      message_targets,  daemon_targets,
                                             session_targets,    lossless_targets, stream_targets,
                                             sealer_targets,     log_targets};

    for (size_t i = 0; name && i < NF_LENGTH(families); i++) {
        for (const struct target *target = families[i]; target->name; target++) {
            if (strcmp(target->name, name) == 0)
                return target;
        }
    }
    fputs("FUZZ names no target\n", stderr);
    exit(2);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    find_target(getenv("FUZZ"))->run((struct input){bytes, size});
    return 0;
}

#ifndef WITH_LIBFUZZER
int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        struct nf_file file;
        struct nf_error error;

        puts(argv[i]);
        fflush(stdout);
        if (!nf_file_open(&file, argv[i], &error))
            return 2;
        uint8_t *bytes = malloc(nf_max(file.size, 1));
        if (!nf_file_read(&file, bytes, file.size, 0, &error))
            abort();
        LLVMFuzzerTestOneInput(bytes, file.size);
        nf_file_close(&file);
        free(bytes);
    }
    return 0;
}
#endif
