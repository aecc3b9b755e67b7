/* What the programs that stand in for NCCL share: the plugin, its log, and a bootstrap. */
#ifndef LOADER_H
#define LOADER_H

#include "abi.h"

/* Prints the text to standard error, and exits with status 1. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define EXPECT(condition) \
    ((condition) ? (void)0 : fail("%s:%d: expected %s", __FILE__, __LINE__, #condition))

/* Makes a call of the plugin that must succeed. */
#define CALL(call) EXPECT((call) == NCCL_SUCCESS)

/* Loads this build's plugin with dlopen, and finds one of its exported structs. */
const void *load_symbol(const char *name);

/* The logger to hand to the plugin. It writes lines that start with "WARN " or "INFO " to standard
 * error. */
void log_line(int level, unsigned long subsystems, const char *file, int line, const char *format,
              ...) __attribute__((format(printf, 5, 6)));

/* Makes the bytes appear, all at once, as the file FOLDER/NAME-RANK. */
void publish(const char *folder, const char *name, int rank, const void *data, size_t size);

/* Waits for that file, and reads it. It fails after a minute. */
void fetch(const char *folder, const char *name, int rank, void *data, size_t size);

#endif
