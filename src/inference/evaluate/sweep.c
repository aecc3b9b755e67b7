#include "inference/evaluate/sweep.h"

#include "base/clock.h"

#include <inttypes.h>
#include <math.h>

#define ROWS 256 /* Rows at a time, unless the model fixes its batch size. */

#define refuse(error, ...) nf_fail(error, NETFOLD_ERR_INVALID, __VA_ARGS__)

bool nf_sweep_load_model(struct nf_sweep *sweep, struct nf_error *error)
{
    if (!nf_model_load(&sweep->model, sweep->model_path, error))
        return false;
    return (sweep->model.inputs.count == 1 && sweep->model.outputs.count == 1) ||
           refuse(error, "%s: a sweep needs a model with one input and one output",
                  sweep->model_path);
}

static bool score(struct nf_sweep *sweep, const struct nf_photonic *photonic,
                  struct nf_photonic_work *work, struct nf_error *error)
{
    struct nf_engine *engine = nf_need(nf_engine_create(&sweep->model, photonic));
    const struct nf_input *input = sweep->model.inputs.at;
    int64_t fixed = input->shape.axes > 0 ? input->shape.lengths[0] : -1;
    struct nf_query query = {&sweep->input, &sweep->scores, fixed > 0 ? fixed : ROWS};
    bool ok = nf_engine_run(engine, &query, &(struct nf_meter){0}) ||
              refuse(error, "%s: %s", sweep->model_path, query.error.message);

    *work = nf_engine_counts(engine).work;
    nf_engine_destroy(engine);
    return ok;
}

static int64_t class_of(const struct nf_tensor *scores, int64_t row)
{
    struct nf_tensor own = nf_tensor_rows(scores, row, 1);
    int64_t best = 0;

    for (int64_t i = 1; i < own.count; i++)
        best = nf_tensor_get(&own, i) > nf_tensor_get(&own, best) ? i : best;
    return best;
}

static double accuracy(const struct nf_sweep *sweep)
{
    int64_t right = 0;

    for (int64_t row = 0; row < sweep->labels.count; row++)
        right += class_of(&sweep->scores, row) == nf_tensor_integer(&sweep->labels, row);
    return (double)right / (double)sweep->labels.count;
}

static int64_t count_rows(const struct nf_sweep *sweep)
{
    return sweep->input.shape.axes > 0 ? sweep->input.shape.lengths[0] : 0;
}

static int64_t count_classes(const struct nf_sweep *sweep)
{
    return nf_dims_count(&sweep->scores.shape, 1, sweep->scores.shape.axes);
}

bool nf_sweep_run_digital(struct nf_sweep *sweep, struct nf_error *error)
{
    const struct nf_dims *shape = &sweep->scores.shape;
    int64_t rows = count_rows(sweep);
    struct nf_photonic_work work;

    if (!score(sweep, NULL, &work, error))
        return false;
    return (rows > 0 && count_classes(sweep) >= 2 && shape->lengths[0] == rows) ||
           refuse(error,
                  "a sweep needs rows, and a score for each class of each; the output has shape %s",
                  nf_dims_format(shape).text);
}

static bool label_by_scores(struct nf_sweep *sweep, struct nf_error *error)
{
    int64_t rows = count_rows(sweep);

    if (!nf_tensor_make(&sweep->labels, NETFOLD_INT64, (struct nf_dims){1, {rows}}, error))
        return false;
    for (int64_t row = 0; row < rows; row++)
        nf_tensor_set(&sweep->labels, row, class_of(&sweep->scores, row));
    return true;
}

static bool check_labels(const struct nf_sweep *sweep, struct nf_error *error)
{
    int64_t rows = count_rows(sweep);
    int64_t classes = count_classes(sweep);

    if (sweep->labels.type == NETFOLD_STRING)
        return refuse(error, "%s holds strings, and not the numbers of classes",
                      sweep->labels_path);
    if (sweep->labels.count != rows)
        return refuse(error, "%s has %" PRId64 " labels, for %" PRId64 " rows", sweep->labels_path,
                      sweep->labels.count, rows);
    for (int64_t row = 0; row < rows; row++) {
        long double label = nf_tensor_get(&sweep->labels, row);

        if (!(label >= 0 && label < classes && label == floorl(label)))
            return refuse(error, "%s: the label of row %" PRId64 " is no class from 0 to %" PRId64,
                          sweep->labels_path, row, classes - 1);
    }
    return true;
}

struct nf_photonic nf_sweep_settings(const struct nf_sweep *sweep, uint32_t bits, uint32_t photons)
{
    struct nf_photonic photonic = sweep->photonic;

    photonic.dac_bits = photonic.adc_bits = photonic.table_bits = sweep->curves.bits[bits];
    photonic.photons = sweep->curves.photons[photons];
    return photonic;
}

bool nf_sweep_run_photonic(struct nf_sweep *sweep, struct nf_error *error)
{
    struct nf_curves *curves = &sweep->curves;
    struct nf_meter meter = {"sweep", nf_now()};
    uint64_t done = 0;

    if (sweep->labels_path ? !check_labels(sweep, error) : !label_by_scores(sweep, error))
        return false;
    curves->digital = accuracy(sweep);
    for (uint32_t i = 0; i < curves->bit_count; i++) {
        for (uint32_t j = 0; j < curves->photon_count; j++) {
            struct nf_photonic photonic = nf_sweep_settings(sweep, i, j);

            if (!score(sweep, &photonic, &sweep->work[i][j], error))
                return false;
            curves->shares[i][j] = accuracy(sweep);
            nf_meter_count(&meter, ++done, (uint64_t)curves->bit_count * curves->photon_count);
        }
    }
    return true;
}

void nf_sweep_free(struct nf_sweep *sweep)
{
    nf_tensor_free(&sweep->input);
    nf_tensor_free(&sweep->scores);
    nf_tensor_free(&sweep->labels);
    nf_model_free(&sweep->model);
}
