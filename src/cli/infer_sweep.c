#include "base/units.h"
#include "cli/infer.h"
#include "cli/tensors.h"
#include "inference/evaluate/sweep.h"

#include <inttypes.h>
#include <stdlib.h>

static bool measure(struct nf_sweep *sweep, const char *input, struct nf_error *error)
{
    return nf_sweep_load_model(sweep, error) && nf_tensor_load(&sweep->input, input, error) &&
           nf_sweep_run_digital(sweep, error) &&
           (!sweep->labels_path || nf_tensor_load(&sweep->labels, sweep->labels_path, error)) &&
           nf_sweep_run_photonic(sweep, error);
}

static void print_json(const struct nf_sweep *sweep)
{
    const struct nf_curves *curves = &sweep->curves;
    json_t *points = json_array();

    for (uint32_t i = 0; i < curves->bit_count; i++) {
        for (uint32_t j = 0; j < curves->photon_count; j++) {
            struct nf_photonic photonic = nf_sweep_settings(sweep, i, j);

            json_array_append_new(
                points,
                json_pack("{si sf sf so}", "bits", (int)curves->bits[i], "photons",
                          photonic.photons, "accuracy", curves->shares[i][j], "modelled_sample",
                          nf_infer_describe_costs(&photonic, &sweep->work[i][j])));
        }
    }
    nf_cli_print_json(json_pack("{si sb sb sf so}", "version", 1, "modelled", true, "labelled",
                                sweep->labels_path != NULL, "digital_accuracy", curves->digital,
                                "points", points));
}

static void print_table(const struct nf_curves *curves)
{
    printf("%s\n\n%10s", curves->title, "Photons");
    for (uint32_t i = 0; i < curves->bit_count; i++)
        printf(" %3" PRIu64 " bits", curves->bits[i]);
    for (uint32_t j = 0; j < curves->photon_count; j++) {
        printf("\n%10g", curves->photons[j]);
        for (uint32_t i = 0; i < curves->bit_count; i++)
            printf(" %7.2f%%", 100 * curves->shares[i][j]);
    }
    printf("\n%10s %7.2f%%\n", "Digital", 100 * curves->digital);
}

static bool sets_what_is_swept(const struct nf_photonic *given)
{
    struct nf_serving usual;

    nf_cli_read_serving(&nf_command_infer_sweep, "photonic", &usual);
    return given->photons != usual.engine.photonic.photons ||
           given->dac_bits != usual.engine.photonic.dac_bits ||
           given->adc_bits != usual.engine.photonic.adc_bits ||
           given->table_bits != usual.engine.photonic.table_bits;
}

static bool read_lists(struct nf_curves *curves, const char *photons, const char *bits,
                       struct nf_error *error)
{
    struct nf_word word;
    bool ok = true;

    while (ok && curves->photon_count < NF_SWEEP_PHOTONS_MAX && nf_cli_next_word(&photons, &word))
        ok = nf_parse_number("--photons", word.text, NF_PHOTONS_MIN, NF_PHOTONS_MAX,
                             &curves->photons[curves->photon_count++], error);
    while (ok && curves->bit_count < NF_SWEEP_BITS_MAX && nf_cli_next_word(&bits, &word))
        ok = nf_parse_count("--bits", word.text, NF_BITS_MIN, NF_BITS_MAX,
                            &curves->bits[curves->bit_count++], error);
    qsort(curves->photons, curves->photon_count, sizeof *curves->photons, nf_compare_reals);
    return ok &&
           (!(photons || bits) || nf_fail(error, NETFOLD_ERR_INVALID,
                                          "a sweep has up to %d photon counts and %d resolutions",
                                          NF_SWEEP_PHOTONS_MAX, NF_SWEEP_BITS_MAX));
}

static bool draw(const struct nf_curves *curves, struct nf_output *chart, struct nf_error *error)
{
    nf_curves_draw(curves, chart->stream);
    return nf_output_commit(chart, NF_REPLACING, error);
}

static int run(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 2, .optional = true};
    struct nf_sweep sweep = {0};
    struct nf_error error;
    struct nf_serving serving = {0};
    struct nf_output chart = {0};
    const char *engine = "photonic";
    const char *photons = "0.1,0.3,1,3,10,30,100,1000,10000";
    const char *bits = "3,4,6,8";
    const char *svg = NULL;
    bool json = false;
    const struct nf_option options[] = {
        {"model", 0, "FILE", "an ONNX classifier", .text = &sweep.model_path},
        {"photons", 0, "N[,...]", "for each multiply-accumulate (0.1,0.3,1,3,10,30,100,1000,10000)",
         .text = &photons},
        {"bits", 0, "N[,...]", "of the DACs, ADCs and tables (3,4,6,8)", .text = &bits},
        {"engine", 0, "NAME", "photonic:KEY=VALUE,... for its other settings", .text = &engine},
        {"svg", 0, "FILE", "draw the curves there", .text = &svg},
        {"json", 0, NULL, "print JSON, with modelled time and energy", .flag = &json},
        {0},
    };

    nf_cli_parse(&nf_command_infer_sweep, options, argc, argv, &arguments);
    nf_cli_read_serving(&nf_command_infer_sweep, engine, &serving);
    if (!sweep.model_path)
        return nf_cli_misuse(&nf_command_infer_sweep, "--model is missing");
    if (!arguments.operands[0])
        return nf_cli_misuse(&nf_command_infer_sweep, "an argument is missing");
    if (serving.engine.kind != NF_ENGINE_PHOTONIC)
        return nf_cli_misuse(&nf_command_infer_sweep, "a sweep needs the photonic engine");
    if (sets_what_is_swept(&serving.engine.photonic))
        return nf_cli_misuse(&nf_command_infer_sweep,
                             "a sweep takes its photons and bits from --photons and --bits alone");
    if (!read_lists(&sweep.curves, photons, bits, &error))
        return nf_cli_misuse(&nf_command_infer_sweep, error.message);
    sweep.labels_path = arguments.operands[1];
    sweep.photonic = serving.engine.photonic;
    sweep.curves.title =
        sweep.labels_path
            ? "Accuracy of the photonic engine (a numerical model)"
            : "Agreement of the photonic engine (a numerical model) with the digital one";
    bool ok = (!svg || nf_output_open(&chart, svg, 0, &error)) &&
              measure(&sweep, arguments.operands[0], &error) &&
              (!svg || draw(&sweep.curves, &chart, &error));
    if (ok && json)
        print_json(&sweep);
    else if (ok)
        print_table(&sweep.curves);
    nf_output_close(&chart);
    nf_sweep_free(&sweep);
    return ok ? NF_EXIT_OK : nf_cli_fail(error.message);
}

const struct nf_command nf_command_infer_sweep = {
    .name = "infer sweep",
    .summary = "plot modelled accuracy against photons and bits",
    .usage = "--model FILE [OPTION...] IN.npy [LABELS.npy]",
    .about =
        "Classifies the rows of IN.npy with the photonic engine, a numerical model of optical\n"
        "hardware, at each setting. Without labels, it compares with the digital engine's answers.",
    .example = "netfold infer sweep --model fashion.onnx images.npy labels.npy --svg sweep.svg",
    .run = run,
};
