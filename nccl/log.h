/* Lines in NCCL's log. Each begins with "netfold: ". Any thread may write one. */
#ifndef NF_NCCL_LOG_H
#define NF_NCCL_LOG_H

#include "abi.h"
#include "base/error.h"

void nf_nccl_set_logger(nccl_logger logger);

/* Shown with NCCL_DEBUG=INFO. */
void nf_nccl_inform(const char *format, ...) NF_PRINTF(1, 2);

/* Shown with NCCL_DEBUG=WARN. NCCL also keeps it for the error that it reports. Returns `result`.
 */
nccl_result nf_nccl_warn(nccl_result result, const char *format, ...) NF_PRINTF(2, 3);

/* Returns this thread's last warning, without the prefix. */
const char *nf_nccl_last_warning(void);

#endif
