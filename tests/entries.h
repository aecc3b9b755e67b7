/* For finding leaks, in /proc/self/fd and /proc/self/task. */
#ifndef NF_TESTS_ENTRIES_H
#define NF_TESTS_ENTRIES_H

#include <dirent.h>

static inline int count_entries(const char *path)
{
    DIR *folder = opendir(path);
    int count = 0;

    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count;
}

#endif
