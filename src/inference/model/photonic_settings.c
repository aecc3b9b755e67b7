#include "base/keywords.h"
#include "base/units.h"
#include "inference/model/photonic.h"

static const struct nf_photonic usual = {
    .dac_bits = 8,
    .adc_bits = 8,
    .table_bits = 8,
    .calibrated = true,
    .photons = 1e4,
    .capacitance = 100,
    .temperature = 300,
    .wavelengths = 16,
    .gbaud = 10,
    .delay = 100,
    .dac_energy = 1,
    .adc_energy = 2,
    .table_energy = 1,
    .efficiency = 0.01,
    .seed = 1,
};

/* Exactly one pointer is set. */
struct setting {
    const char *key;
    uint64_t *count;
    double *number;
    double low;
    double high;
    bool *flag;
    nf_time *delay;
};

static bool store(const struct setting *setting, const char *text, struct nf_error *error)
{
    if (setting->count)
        return nf_parse_count(setting->key, text, (uint64_t)setting->low, (uint64_t)setting->high,
                              setting->count, error);
    if (setting->number)
        return nf_parse_number(setting->key, text, setting->low, setting->high, setting->number,
                               error);
    return setting->flag ? nf_parse_switch(setting->key, text, setting->flag, error)
                         : nf_parse_delay(setting->key, text, setting->delay, error);
}

bool nf_photonic_parse(char *list, struct nf_photonic *to, struct nf_error *error)
{
    const struct setting settings[] = {
        {"bits", &to->dac_bits, NULL, NF_BITS_MIN, NF_BITS_MAX},
        {"dac_bits", &to->dac_bits, NULL, NF_BITS_MIN, NF_BITS_MAX},
        {"adc_bits", &to->adc_bits, NULL, NF_BITS_MIN, NF_BITS_MAX},
        {"table_bits", &to->table_bits, NULL, NF_BITS_MIN, NF_BITS_MAX},
        {"calibrated", .flag = &to->calibrated},
        {"photons", NULL, &to->photons, NF_PHOTONS_MIN, NF_PHOTONS_MAX},
        {"capacitance_ff", NULL, &to->capacitance, 0, 1e9},
        {"temperature_k", NULL, &to->temperature, 0, 1e4},
        {"wavelengths", &to->wavelengths, NULL, 1, 1e6},
        {"gbaud", NULL, &to->gbaud, 1e-6, 1e4},
        {"delay", .delay = &to->delay},
        {"dac_pj", NULL, &to->dac_energy, 0, 1e6},
        {"adc_pj", NULL, &to->adc_energy, 0, 1e6},
        {"table_pj", NULL, &to->table_energy, 0, 1e6},
        {"efficiency", NULL, &to->efficiency, 1e-9, 1},
        {"seed", &to->seed, NULL, 0, 0x1p63},
    };
    const char *keys[NF_LENGTH(settings) + 1] = {0};
    const char *texts[NF_LENGTH(settings)] = {0};

    *to = usual;
    for (size_t i = 0; i < NF_LENGTH(settings); i++)
        keys[i] = settings[i].key;
    if (!nf_read_keywords("photonic", list, keys, texts, error))
        return false;
    for (size_t i = 0; i < NF_LENGTH(settings); i++) {
        if (texts[i] && !store(&settings[i], texts[i], error))
            return false;
        if (i == 0) /* The first setting sets all three resolutions. */
            to->adc_bits = to->table_bits = to->dac_bits;
    }
    return true;
}
