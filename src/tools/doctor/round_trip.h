/* Tells what rate an aggregator's memory allows on a long path. */
#ifndef NF_TOOLS_DOCTOR_ROUND_TRIP_H
#define NF_TOOLS_DOCTOR_ROUND_TRIP_H

#include "session/messages.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/path_mtu.h"

/* It reports nothing of a short path. */
void nf_doctor_judge_round_trip(struct nf_doctor *doctor, const char *name,
                                const struct nf_path_findings *path, const struct nf_opened *offer);

#endif
