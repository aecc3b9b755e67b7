#include "inference/model/multiplier.h"

#include <stdlib.h>

bool nf_multiplier_choose(struct nf_multiplier *multiplier, uint32_t index, uint32_t count,
                          const struct nf_weights *weights, bool fixed, struct nf_error *error)
{
    struct nf_bank *bank = multiplier->bank;

    if (!fixed) {
        index = 0;
        count = 1;
    }
    if (!bank->matrices) {
        bank->matrices = calloc(count, sizeof *bank->matrices);
        if (!bank->matrices)
            return nf_fail_memory(error);
        bank->count = count;
    }
    struct nf_banked *matrix = &bank->matrices[index];
    if (!fixed || matrix != multiplier->chosen)
        nf_multiplier_flush(multiplier);
    multiplier->chosen = matrix;
    if (!fixed || !matrix->ready)
        matrix->ready = multiplier->photonic
                            ? nf_light_encode(&matrix->light, multiplier->photonic, weights, error)
                            : nf_matrix_pack(&matrix->digital, weights, error);
    return matrix->ready;
}

void nf_multiplier_add(struct nf_multiplier *multiplier, const float *input, float *output)
{
    struct nf_row_batch *rows = &multiplier->rows;

    if (multiplier->photonic) {
        nf_light_multiply(&multiplier->chosen->light, multiplier->photonic, input, output,
                          &multiplier->bank->random, &multiplier->work);
        nf_multiplier_yield(multiplier);
        return;
    }
    rows->inputs[rows->count] = input;
    rows->outputs[rows->count++] = output;
    if (rows->count == NF_ROWS_MAX)
        nf_multiplier_flush(multiplier);
}

void nf_multiplier_flush(struct nf_multiplier *multiplier)
{
    if (multiplier->rows.count > 0)
        multiplier->chosen->digital.kernel->multiply(&multiplier->chosen->digital,
                                                     &multiplier->rows);
    multiplier->rows.count = 0;
    nf_multiplier_yield(multiplier);
}

void nf_bank_free(struct nf_bank *bank)
{
    for (uint32_t i = 0; i < bank->count; i++) {
        nf_matrix_free(&bank->matrices[i].digital);
        nf_light_free(&bank->matrices[i].light);
    }
    free(bank->matrices);
    *bank = (struct nf_bank){0};
}
