/* Draws a checked plan with Graphviz: the network with its loads, and the trees. */
#ifndef NF_PLANNING_DRAW_DRAWING_H
#define NF_PLANNING_DRAW_DRAWING_H

#include "planning/check/check.h"

/* Returns SVG, which the caller frees, or NULL. */
char *nf_draw(const struct nf_audit *audit, struct nf_error *error);

#endif
