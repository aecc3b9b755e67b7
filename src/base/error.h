/* An error is a status and a message that names the cause. */
#ifndef NF_BASE_ERROR_H
#define NF_BASE_ERROR_H

#include <netfold/netfold.h>
#include <stdbool.h>
#include <stdint.h>

#define NF_PRINTF(text, first) __attribute__((format(printf, text, first)))

struct nf_error {
    netfold_status status;
    char message[400];
};

/* The arguments may point into `error`. What is not printable text, which a peer or a file may
 * have supplied, becomes '?'. */
void nf_error_set(struct nf_error *error, netfold_status status, const char *format, ...)
    NF_PRINTF(3, 4);

/* Puts the file before the message, and the line if that is above 0. */
void nf_error_locate(struct nf_error *error, const char *path, int64_t line);

/* Whether an errno says that descriptors or the kernel's memory have run out. */
bool nf_errno_is_exhaustion(int failure);

/* As strerror(), but it says what to do about a want of descriptors. */
const char *nf_errno_text(int failure);

/* Sets the error and yields false, for `return nf_fail(...)`. A macro, so that static analysis
 * sees the false. */
#define nf_fail(...) (nf_error_set(__VA_ARGS__), false)
#define nf_fail_memory(error) nf_fail(error, NETFOLD_ERR_SYSTEM, "out of memory")
#define nf_fail_at(error, path, line, ...)                  \
    (nf_error_set(error, NETFOLD_ERR_INVALID, __VA_ARGS__), \
     nf_error_locate(error, path, (int64_t)(line)), false)

#endif
