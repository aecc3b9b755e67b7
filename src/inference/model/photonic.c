#include "inference/model/photonic.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define BOLTZMANN 1.380649e-23   /* J/K */
#define ELECTRON 1.602176634e-19 /* C */
#define PHOTON 1.28e-19          /* J, at 1550 nm */
#define FEMTO 1e-15
#define PICO 1e-12
#define FEW_PHOTONS 30 /* Below this mean, photons are drawn one by one. */

/* ---- Noise ---- */

static double draw_normal(uint64_t *random)
{
    double radius = sqrt(-2 * log(1 - nf_draw_fraction(random)));

    return radius * cos(2 * M_PI * nf_draw_fraction(random));
}

/* For many photons, this draws from a normal distribution with the Poisson's mean, variance and
 * skew. */
static double draw_photons(double mean, uint64_t *random)
{
    if (mean >= FEW_PHOTONS) {
        double z = draw_normal(random);

        return fmax(rint(mean + sqrt(mean - 1.0 / 12 - 1.0 / 18) * z + (z * z - 1) / 6), 0);
    }
    double chance = exp(-mean);
    double rest = nf_draw_fraction(random) - chance;
    int count = 0;

    while (rest > 0 && chance > 0) {
        chance *= mean / ++count;
        rest -= chance;
    }
    return count;
}

/* ---- Converters ---- */

/* Returns a modulator's transmission for a value from -1 to 1, with the value's sign. A
 * Mach-Zehnder modulator passes sin^2 of its drive, and calibration inverts that before the DAC
 * rounds. */
static float modulate(const struct nf_photonic *photonic, double value)
{
    if (value == 0)
        return 0;
    double levels = (double)((UINT64_C(1) << photonic->dac_bits) - 1);
    double wanted = fmin(fabs(value), 1);
    double drive = photonic->calibrated ? asin(sqrt(wanted)) / M_PI_2 : wanted;
    double amplitude = sin(M_PI_2 * rint(drive * levels) / levels);

    return (float)copysign(amplitude * amplitude, value);
}

/* A NaN counts as infinite. */
static double largest_of(const float *row, int64_t count)
{
    float largest = 0;

    for (int64_t i = 0; i < count; i++) {
        if (!(fabsf(row[i]) <= largest))
            largest = isnan(row[i]) ? INFINITY : fabsf(row[i]);
    }
    return largest;
}

/* Returns the step of a signed converter whose gain is the power of two that keeps the row in
 * range. */
static double step_of(const float *row, int64_t count, uint64_t bits)
{
    int exponent = 0;

    frexp(fmin(largest_of(row, count), 0x1p127), &exponent);
    return ldexp(1, exponent) / (double)((UINT64_C(1) << (bits - 1)) - 1);
}

double nf_photonic_table_step(const struct nf_photonic *photonic, const float *row, int64_t count)
{
    return step_of(row, count, photonic->table_bits);
}

/* ---- Products ---- */

static bool pack_both(struct nf_light *light, float *shown, const struct nf_weights *weights,
                      struct nf_error *error)
{
    struct nf_weights rows = {shown, weights->depth, weights->width, weights->width, 1, 1};

    if (!nf_matrix_pack(&light->signs, &rows, error))
        return false;
    for (int64_t i = 0; i < rows.depth * rows.width; i++)
        shown[i] = fabsf(shown[i]);
    return nf_matrix_pack(&light->magnitudes, &rows, error);
}

bool nf_light_encode(struct nf_light *light, const struct nf_photonic *photonic,
                     const struct nf_weights *weights, struct nf_error *error)
{
    int64_t count = weights->depth * weights->width;
    float *shown = calloc((size_t)count + 1, sizeof *shown);
    double total = 0;

    free(light->buffer);
    light->buffer = calloc((size_t)(2 * (weights->depth + weights->width) + 1), sizeof(float));
    if (!shown || !light->buffer) {
        free(shown);
        return nf_fail_memory(error);
    }
    for (int64_t i = 0; i < count; i++)
        shown[i] =
            weights->factor *
            weights->at[i / weights->width * weights->down + i % weights->width * weights->across];
    light->scale = largest_of(shown, count);
    for (int64_t i = 0; light->scale > 0 && i < count; i++) {
        shown[i] = modulate(photonic, shown[i] / light->scale);
        total += fabsf(shown[i]);
    }
    light->full = total > 0 ? photonic->photons * (double)count / total : photonic->photons;
    bool ok = pack_both(light, shown, weights, error);
    free(shown);
    return ok;
}

void nf_light_free(struct nf_light *light)
{
    nf_matrix_free(&light->signs);
    nf_matrix_free(&light->magnitudes);
    free(light->buffer);
}

static void count_row(const struct nf_light *light, const struct nf_photonic *photonic,
                      struct nf_photonic_work *work)
{
    uint64_t depth = (uint64_t)light->signs.depth;
    uint64_t width = (uint64_t)light->signs.width;
    uint64_t symbols = nf_divide_up(width, photonic->wavelengths) * depth;

    work->macs += depth * width;
    work->symbols += symbols;
    work->drives += symbols + depth * width;
    work->readouts += width;
    work->launched += light->full * (double)(depth * width);
}

/* Noise is drawn for each readout, since a sum of Poisson counts is one. The two products give the
 * difference and the sum of the light on an output's two detectors. */
void nf_light_multiply(const struct nf_light *light, const struct nf_photonic *photonic,
                       const float *input, float *output, uint64_t *random,
                       struct nf_photonic_work *work)
{
    int64_t depth = light->signs.depth;
    int64_t width = light->signs.width;
    float *signs = light->buffer;
    float *magnitudes = signs + depth;
    float *differences = magnitudes + depth;
    float *sums = differences + width;
    double scale = largest_of(input, depth);
    double thermal =
        sqrt(BOLTZMANN * photonic->temperature * photonic->capacitance * FEMTO) / ELECTRON;

    for (int64_t i = 0; i < depth; i++) {
        signs[i] = scale > 0 ? modulate(photonic, input[i] / scale) : 0;
        magnitudes[i] = fabsf(signs[i]);
    }
    memset(differences, 0, 2 * (size_t)width * sizeof(float));
    light->signs.kernel->multiply(&light->signs, &(struct nf_row_batch){1, {signs}, {differences}});
    light->signs.kernel->multiply(&light->magnitudes,
                                  &(struct nf_row_batch){1, {magnitudes}, {sums}});
    for (int64_t j = 0; j < width; j++) {
        double first = draw_photons(light->full * fmax(sums[j] + differences[j], 0) / 2, random);
        double second = draw_photons(light->full * fmax(sums[j] - differences[j], 0) / 2, random);

        work->detected += first + second;
        differences[j] = (float)((first - second + thermal * draw_normal(random)) / light->full);
    }
    double step = step_of(differences, width, photonic->adc_bits);
    /* A modulator cannot represent a value that is not finite, so one such value spoils the whole
     * row. */
    double unit = isfinite(scale * light->scale) ? step * scale * light->scale : NAN;
    for (int64_t j = 0; j < width; j++)
        output[j] += (float)(rint(differences[j] / step) * unit);
    count_row(light, photonic, work);
}

/* ---- Costs ---- */

double nf_photonic_seconds(const struct nf_photonic *photonic, const struct nf_photonic_work *work)
{
    return (double)work->symbols / (photonic->gbaud * 1e9) +
           (double)work->layers * nf_seconds(photonic->delay);
}

struct nf_joules nf_photonic_joules(const struct nf_photonic *photonic,
                                    const struct nf_photonic_work *work)
{
    struct nf_joules joules = {
        work->launched * PHOTON / photonic->efficiency,
        PICO * ((double)work->drives * photonic->dac_energy +
                (double)work->readouts * photonic->adc_energy),
        PICO * (double)work->lookups * photonic->table_energy,
    };

    joules.total = joules.light + joules.conversions + joules.tables;
    return joules;
}
