#include "planning/optics/trace/gavel.h"

#include <ctype.h>

/* Gavel added columns over time and kept its older traces, so the width tells the layout. A row
 * starts with the model and its command. `option` is the command's option for its steps. */
static const struct layout {
    uint32_t width, option, steps, gpus, arrival;
} layouts[] = {
    {6, 2, 3, 5, 4},   {7, 2, 4, 6, 5}, /* This adds whether the job needs a data folder. */
    {9, 2, 4, 5, 8},                    /* This adds a priority and a deadline. */
    {10, 3, 5, 6, 9},                   /* This adds the working directory. */
    {12, 3, 5, 6, 11}, /* Shockwave, which builds on Gavel, adds a mode and a duration. */
};

static bool fits(const struct nf_csv *csv, const struct layout *layout)
{
    if (csv->filled != layout->width)
        return false;
    const char *option = csv->cells.at[layout->option].bytes;

    return option[0] == '-' && (option[1] == '-' || isalpha((unsigned char)option[1])) &&
           isdigit((unsigned char)*csv->cells.at[layout->steps].bytes);
}

bool nf_gavel_find_columns(const struct nf_csv *csv, uint32_t columns[NF_JOB_FIELDS])
{
    for (const struct layout *layout = layouts; layout < layouts + NF_LENGTH(layouts); layout++) {
        if (!fits(csv, layout))
            continue;
        columns[NF_JOB_NAME] = columns[NF_JOB_SIZE] = columns[NF_JOB_COMPUTE] = NF_NONE;
        columns[NF_JOB_MODEL] = 0;
        columns[NF_JOB_ITERATIONS] = layout->steps;
        columns[NF_JOB_WORKERS] = layout->gpus;
        columns[NF_JOB_ARRIVAL] = layout->arrival;
        return true;
    }
    return false;
}
