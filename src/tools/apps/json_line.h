/* Finds one value in a line of JSON. It checks the whole line, but builds nothing, which makes it
 * many times as fast as a parser that returns a tree. */
#ifndef NF_TOOLS_APPS_JSON_LINE_H
#define NF_TOOLS_APPS_JSON_LINE_H

#include "base/reader.h"

#define NF_JSON_DEPTH_MAX 256

/* The line must be an object. A path such as "user.name" or ".tags[0]" leads to the value, and a
 * name in it may have points of its own. Of two members with one name, the last counts.
 *
 * `value->bytes` must have room for the line and a NUL. It gets what `jq -rc` prints, but a number
 * stays as it is written, and a value that is null or absent is empty. */
bool nf_json_line_find(struct nf_chars line, const char *path, struct nf_chars *value,
                       struct nf_error *error);

#endif
