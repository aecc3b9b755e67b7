/* The `netfold` command that pip installs. It becomes the program in the package's folder, where
 * the program finds its libraries.
 *
 * A console script would start Python first, which takes time, and changes the locale's variables
 * and the signals that the program inherits. */
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* From the folder of commands to that of packages: in a virtual environment or any other prefix,
 * and after `pip install --target`. Several Pythons may share a prefix, hence the version. */
#define PACKAGES "/../{lib{,64}/python3*/*-packages,.}"
#define PROGRAM PACKAGES "/netfold-" NF_VERSION ".dist-info/../netfold/bin/netfold"

#define CANNOT_RUN 127 /* as in a shell */

/* Writes the folder's name so that no character of it is a wildcard. */
static char *escape(char *pattern, const char *folder)
{
    for (; *folder; folder++) {
        if (strchr("\\*?[]{},", *folder))
            *pattern++ = '\\';
        *pattern++ = *folder;
    }
    return pattern;
}

int main(int argc, char **argv)
{
    char folder[PATH_MAX];
    char pattern[2 * sizeof folder + sizeof PROGRAM];
    glob_t found;

    (void)argc;
    if (!realpath("/proc/self/exe", folder)) {
        fprintf(stderr, "netfold: cannot read /proc/self/exe: %s\n", strerror(errno));
        return CANNOT_RUN;
    }
    *strrchr(folder, '/') = '\0';
    memcpy(escape(pattern, folder), PROGRAM, sizeof PROGRAM);
    if (glob(pattern, GLOB_BRACE, NULL, &found) != 0) {
        fprintf(stderr,
                "netfold: the Python package netfold " NF_VERSION " is not installed beside %s. "
                "Link to this command instead of copying it, or install the package again\n",
                folder);
        return CANNOT_RUN;
    }
    execv(found.gl_pathv[0], argv);
    fprintf(stderr, "netfold: cannot run %s: %s\n", found.gl_pathv[0], strerror(errno));
    globfree(&found);
    return CANNOT_RUN;
}
