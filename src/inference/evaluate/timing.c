#include "inference/evaluate/timing.h"

#include "base/clock.h"

#include <stdlib.h>

bool nf_time_local_model(const struct nf_timed_runs *runs, const struct nf_model *model,
                         const struct nf_photonic *photonic, struct nf_photonic_work *work,
                         struct nf_error *error)
{
    struct nf_engine *engine = nf_need(nf_engine_create(model, photonic));
    struct nf_meter meter = {"rows", nf_now()};
    bool ok = true;

    for (uint64_t i = 0; ok && i < runs->count; i++) {
        struct nf_query query = {runs->inputs, runs->outputs, (int64_t)runs->rows};

        nf_engine_reset(engine);
        nf_time start = nf_now();
        ok = nf_engine_run(engine, &query, &meter);
        runs->times[i] = nf_now() - start;
        if (!ok)
            *error = query.error;
    }
    *work = nf_engine_counts(engine).work;
    nf_engine_destroy(engine);
    return ok;
}

static bool query_rows(const struct nf_timed_runs *runs, netfold_model *model,
                       struct nf_meter *meter, struct nf_error *error)
{
    const struct nf_tensor *all = runs->inputs;
    int64_t total = all->shape.axes > 0 ? all->shape.lengths[0] : 1;
    int64_t rows = (int64_t)runs->rows;
    bool whole = rows == 0 || rows >= total;

    for (int64_t first = 0; whole || first < total; first += rows) {
        struct nf_tensor piece = whole ? *all : nf_tensor_rows(all, first, rows);
        netfold_tensor tensor = nf_tensor_export(&piece);
        netfold_status status = netfold_model_query(model, &tensor, &tensor);

        if (status != NETFOLD_OK)
            return nf_fail(error, status, "%s", netfold_last_error());
        piece = nf_tensor_import(&tensor);
        if (whole)
            return nf_tensor_cast(runs->outputs, &piece, piece.type, error);
        if (!nf_tensor_stack(runs->outputs, &piece, first, rows, total, error))
            return false;
        nf_meter_count(meter, (uint64_t)(first + rows), (uint64_t)total);
    }
    return true;
}

bool nf_time_served_model(const struct nf_timed_runs *runs, netfold_model *model,
                          struct nf_error *error)
{
    struct nf_meter meter = {"rows", nf_now()};

    for (uint64_t i = 0; i < runs->count; i++) {
        nf_time start = nf_now();

        if (!query_rows(runs, model, &meter, error))
            return false;
        runs->times[i] = nf_now() - start;
    }
    return true;
}

struct nf_run_statistics nf_summarise_runs(const struct nf_timed_runs *runs)
{
    nf_time total = 0;

    qsort(runs->times, runs->count, sizeof *runs->times, nf_compare_numbers);
    for (uint64_t i = 0; i < runs->count; i++)
        total += runs->times[i];
    return (struct nf_run_statistics){
        .median_seconds = nf_seconds(runs->times[runs->count / 2]),
        .p99_seconds = nf_seconds(runs->times[runs->count * 99 / 100]),
        .runs_per_second = (double)runs->count / nf_seconds(nf_max(total, 1)),
    };
}
