/* The traces of the Gavel scheduler, which have no header. */
#ifndef NF_PLANNING_OPTICS_TRACE_GAVEL_H
#define NF_PLANNING_OPTICS_TRACE_GAVEL_H

#include "planning/optics/trace/training.h"
#include "util/csv.h"

/* Whether the current row is a job in one of Gavel's layouts. If so, it sets each field's column,
 * or NF_NONE. */
bool nf_gavel_find_columns(const struct nf_csv *csv, uint32_t columns[NF_JOB_FIELDS]);

#endif
