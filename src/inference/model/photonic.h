/* A numerical model of an optical matrix multiplier. docs/photonic.md has the formulas, under the
 * same names. No figure from here is a measurement of hardware. */
#ifndef NF_INFERENCE_MODEL_PHOTONIC_H
#define NF_INFERENCE_MODEL_PHOTONIC_H

#include "base/numbers.h"
#include "inference/model/matrix.h"

#define NF_BITS_MIN 2
#define NF_BITS_MAX 24
#define NF_PHOTONS_MIN 1e-4
#define NF_PHOTONS_MAX 1e15

struct nf_photonic {
    uint64_t dac_bits; /* The bits of a magnitude. The sign selects one of two detectors. */
    uint64_t adc_bits;
    uint64_t table_bits;
    bool calibrated;
    double photons;     /* Photons for each multiply-accumulate, after the weights' modulators. */
    double capacitance; /* The capacitance of a detector's integrator, in fF. */
    double temperature; /* In kelvins. */
    uint64_t wavelengths;
    double gbaud;
    nf_time delay;     /* The delay of each layer. */
    double dac_energy; /* These three are in pJ for each conversion or look-up. */
    double adc_energy;
    double table_energy;
    double efficiency; /* The efficiency of the laser and the optics together. */
    /* The same seed and rows give the same noise, in any batches if the weights are each product's
     * right operand. A served model's noise runs on from query to query. */
    uint64_t seed;
};

/* What the modelled hardware has done. */
struct nf_photonic_work {
    uint64_t samples;
    uint64_t layers; /* The layers that those samples went through. */
    uint64_t macs;
    uint64_t symbols;
    uint64_t drives; /* Conversions by DACs. */
    uint64_t readouts;
    uint64_t lookups;
    double launched; /* These two count photons. */
    double detected;
};

/* A matrix, encoded as its modulators' transmissions. A zeroed one is empty. */
struct nf_light {
    struct nf_matrix signs; /* The transmissions, negative where they go to the second detector. */
    struct nf_matrix magnitudes; /* The transmissions without their signs. */
    double scale;                /* The weight that a full transmission stands for. */
    double full;                 /* The photons in a full transmission. */
    float *buffer;
};

/* Cuts up a list of settings, which may be NULL. The others get their defaults. */
bool nf_photonic_parse(char *list, struct nf_photonic *to, struct nf_error *error);

/* Replaces the weights. */
bool nf_light_encode(struct nf_light *light, const struct nf_photonic *photonic,
                     const struct nf_weights *weights, struct nf_error *error);
void nf_light_free(struct nf_light *light);

/* Adds a row's product to `output`, with noise from `random`. */
void nf_light_multiply(const struct nf_light *light, const struct nf_photonic *photonic,
                       const float *input, float *output, uint64_t *random,
                       struct nf_photonic_work *work);

/* An activation's table has an entry for each multiple of the step that this returns. */
double nf_photonic_table_step(const struct nf_photonic *photonic, const float *row, int64_t count);

/* These return the modelled time and energy of some work. */
double nf_photonic_seconds(const struct nf_photonic *photonic, const struct nf_photonic_work *work);
struct nf_joules {
    double light;
    double conversions;
    double tables;
    double total;
};
struct nf_joules nf_photonic_joules(const struct nf_photonic *photonic,
                                    const struct nf_photonic_work *work);

#endif
