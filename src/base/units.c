#include "base/units.h"

#include "base/text.h"
#include "base/variables.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TEXT_MAX 64
#define DIGITS "0123456789"

struct unit {
    const char *name;
    double factor;
};

struct quantity {
    double number;
    char unit[TEXT_MAX];
};

/* Copies `text` without the space around it. */
static bool copy_trimmed(const char *text, char copy[TEXT_MAX])
{
    char padded[TEXT_MAX];

    if (snprintf(padded, sizeof padded, "%s", text) >= TEXT_MAX)
        return false;
    snprintf(copy, TEXT_MAX, "%s", nf_trim(padded));
    return true;
}

/* Takes an exponent of one or two digits, if the text starts with one. Returns what follows. */
static const char *apply_exponent(const char *text, double *number)
{
    if (tolower((unsigned char)*text) != 'e')
        return text;
    const char *digits = text + 1 + (text[1] == '-' || text[1] == '+');
    size_t count = strspn(digits, DIGITS);
    double power = 1;

    if (count == 0 || count > 2)
        return text;
    for (long exponent = strtol(digits, NULL, 10); exponent > 0; exponent--)
        power *= 10;
    *number = text[1] == '-' ? *number / power : *number * power;
    return digits + count;
}

/* Not strtod(): the program that loaded the library may have set a locale with a decimal comma. */
static bool split(const char *text, struct quantity *quantity)
{
    double digits = 0;
    double divisor = 1;
    bool any = false;
    bool point = false;

    for (text += strspn(text, " \t");; text++) {
        if (*text == '.' && !point) {
            point = true;
        } else if (isdigit((unsigned char)*text)) {
            digits = digits * 10 + (*text - '0');
            divisor *= point ? 10 : 1;
            any = true;
        } else {
            break;
        }
    }
    quantity->number = digits / divisor;
    text = apply_exponent(text, &quantity->number);
    return any && quantity->number < 1e18 && copy_trimmed(text, quantity->unit);
}

/* The factor of `name` in a list that ends with NULL, or 0. */
static double factor_of(const struct unit *units, const char *name)
{
    while (units->name && strcasecmp(units->name, name) != 0)
        units++;
    return units->factor;
}

static bool scale(const char *text, const struct unit *units, double *value)
{
    struct quantity quantity;

    if (!split(text, &quantity))
        return false;
    double factor = factor_of(units, quantity.unit);
    *value = quantity.number * factor;
    return factor > 0 && *value < 1e19;
}

static uint64_t nearest(double value)
{
    return (uint64_t)(2 * value + 1) / 2;
}

bool nf_parse_count(const char *what, const char *text, uint64_t low, uint64_t high,
                    uint64_t *value, struct nf_error *error)
{
    char digits[TEXT_MAX];

    if (copy_trimmed(text, digits) && isdigit((unsigned char)digits[0])) {
        char *end = NULL;

        errno = 0;
        *value = strtoull(digits, &end, 10);
        if (errno == 0 && *end == '\0' && *value >= low && *value <= high)
            return true;
    }
    return nf_fail(error, NETFOLD_ERR_INVALID,
                   "%s: '%.64s' is not a whole number from %" PRIu64 " to %" PRIu64, what, text,
                   low, high);
}

/* Moves the point by the exponent. Fails if a fraction is left. */
static bool spell_out(const char *text, char digits[TEXT_MAX])
{
    static const char zeros[] = "000000000000000000";
    int whole = (int)strspn(text, DIGITS);
    const char *fraction = text + whole + (text[whole] == '.');
    const char *rest = fraction + strspn(fraction, DIGITS);
    struct nf_error ignored;
    uint64_t shift = 0;

    if (tolower((unsigned char)*rest) == 'e'
            ? !nf_parse_count("", rest + 1 + (rest[1] == '+'), 0, strlen(zeros), &shift, &ignored)
            : *rest != '\0')
        return false;
    int moved = (int)nf_min(shift, (uint64_t)(rest - fraction));
    return whole > 0 && fraction + moved + strspn(fraction + moved, "0") == rest &&
           snprintf(digits, TEXT_MAX, "%.*s%.*s%.*s", whole, text, moved, fraction,
                    (int)shift - moved, zeros) < TEXT_MAX;
}

bool nf_parse_whole(const char *what, const char *text, int64_t *value, struct nf_error *error)
{
    char trimmed[TEXT_MAX];
    char digits[TEXT_MAX];
    bool respelt =
        strpbrk(text, ".eE") && copy_trimmed(text, trimmed) && spell_out(trimmed, digits);

    return nf_parse_count(what, respelt ? digits : text, 0, INT64_MAX, (uint64_t *)value, error);
}

bool nf_parse_size(const char *what, const char *text, uint64_t low, uint64_t high, uint64_t *bytes,
                   struct nf_error *error)
{
    static const struct unit units[] = {
        {"", 1},       {"b", 1},        {"k", 0x1p10},   {"kib", 0x1p10}, {"kb", 1e3},
        {"m", 0x1p20}, {"mib", 0x1p20}, {"mb", 1e6},     {"g", 0x1p30},   {"gib", 0x1p30},
        {"gb", 1e9},   {"t", 0x1p40},   {"tib", 0x1p40}, {"tb", 1e12},    {NULL, 0},
    };
    double value = 0;

    if (!scale(text, units, &value) || value > 1e18)
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s: '%.64s' is not a size such as 64KiB", what,
                       text);
    *bytes = nearest(value);
    if (*bytes < low || *bytes > high)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "%s: '%.64s' is not from %" PRIu64 " to %" PRIu64 " bytes", what, text, low,
                       high);
    return true;
}

static double rate_factor(const char *unit)
{
    static const struct unit prefixes[] = {
        {"k", 1e3}, {"m", 1e6}, {"g", 1e9}, {"t", 1e12}, {NULL, 0},
    };
    static const struct unit suffixes[] = {
        {"b", 1},        {"bit", 1}, {"bits", 1}, {"bit/s", 1}, {"bits/s", 1}, {"bit/sec", 1},
        {"bits/sec", 1}, {"bps", 1}, {"b/s", 1},  {"be", 1},    {NULL, 0},
    };
    const char letter[] = {unit[0], '\0'};
    double prefix = factor_of(prefixes, letter);
    const char *suffix = prefix > 0 ? unit + 1 : unit;

    if (*suffix == '\0')
        return prefix;
    bool bytes = suffix[0] == 'B' && strncasecmp(suffix, "bit", 3) != 0 &&
                 strcmp(suffix, "BPS") != 0 &&
                 strcmp(suffix, "BE") != 0; /* These are all in capitals. */
    return (prefix > 0 ? prefix : 1) * factor_of(suffixes, suffix) * (bytes ? 8 : 1);
}

bool nf_parse_rate(const char *what, const char *text, uint64_t *rate, struct nf_error *error)
{
    struct quantity quantity;
    double value = split(text, &quantity) ? quantity.number * rate_factor(quantity.unit) : 0;

    if (value < 1e3 || value > 1e14)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "%s: '%.64s' is not a rate from 1kbit to 100Tbit, with its unit", what,
                       text);
    *rate = nearest(value);
    return true;
}

static const struct unit time_units[] = {
    {"", 1e9}, {"s", 1e9},    {"ms", 1e6},   {"us", 1e3},    {"\u00b5s", 1e3}, {"\u03bcs", 1e3},
    {"ns", 1}, {"min", 60e9}, {"h", 3600e9}, {"d", 86400e9}, {NULL, 0},
};

bool nf_parse_duration(const char *what, const char *text, nf_time *time, struct nf_error *error)
{
    double value = 0;

    if (!scale(text, time_units, &value) || value < 1e6 || value > 1e16)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "%s: '%.64s' is not a time from 1ms to 10000000s", what, text);
    *time = nearest(value);
    return true;
}

bool nf_parse_delay(const char *what, const char *text, nf_time *time, struct nf_error *error)
{
    struct quantity quantity = {0};
    double factor = split(text, &quantity) ? factor_of(time_units, quantity.unit) : 0;
    double value = quantity.number * factor;

    if (factor == 0 || value > 1e12 || (value > 0 && !quantity.unit[0]))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "%s: '%.64s' is not a time up to 1000s with its unit, such as 25ms", what,
                       text);
    *time = nearest(value);
    return true;
}

bool nf_parse_moment(const char *what, const char *text, nf_time *time, struct nf_error *error)
{
    double value = 0;

    if (!scale(text, time_units, &value) || value > 2.5e18)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "%s: '%.64s' is not a time from 0 to 2500000000s, such as 1.5 or 20ms", what,
                       text);
    *time = nearest(value);
    return true;
}

bool nf_parse_number(const char *what, const char *text, double low, double high, double *number,
                     struct nf_error *error)
{
    static const struct unit units[] = {{"", 1}, {NULL, 0}};

    return (scale(text, units, number) && *number >= low && *number <= high) ||
           nf_fail(error, NETFOLD_ERR_INVALID, "%s: '%.64s' is not a number from %g to %g", what,
                   text, low, high);
}

bool nf_parse_weight(const char *what, const char *text, double *weight, struct nf_error *error)
{
    return nf_parse_number(what, text, 0.01, 1000, weight, error);
}

bool nf_parse_fraction(const char *what, const char *text, double *fraction, struct nf_error *error)
{
    static const struct unit units[] = {{"", 1}, {"%", 0.01}, {NULL, 0}};

    if (!scale(text, units, fraction) || *fraction > 1)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "%s: '%.64s' is not a fraction such as 1%% or 0.01", what, text);
    return true;
}

bool nf_parse_switch(const char *what, const char *text, bool *value, struct nf_error *error)
{
    return nf_switch_of(text, value) ||
           nf_fail(error, NETFOLD_ERR_INVALID, "%s: '%.64s' is neither on nor off", what, text);
}

bool nf_switch_read(const char *name, bool *value, struct nf_error *error)
{
    return !nf_variable(name) || nf_parse_switch(name, nf_variable(name), value, error);
}

bool nf_parse_choice(const char *what, const char *text, const char *(*name_of)(unsigned),
                     unsigned count, unsigned *value, struct nf_error *error)
{
    char word[TEXT_MAX];
    bool fits = copy_trimmed(text, word);
    char names[256] = "";

    for (*value = 0; *value < count; ++*value) {
        const char *name = name_of(*value);

        if (fits && strcasecmp(word, name) == 0)
            return true;
        snprintf(names + strlen(names), sizeof names - strlen(names), " %s", name);
    }
    return nf_fail(error, NETFOLD_ERR_INVALID, "%s: '%.32s' is not one of:%s", what, text, names);
}

/* In the largest unit that leaves a whole number. */
static struct nf_quantity_text spell(uint64_t value, uint64_t step, const char *const *units)
{
    struct nf_quantity_text spelt;

    for (; units[1] && value > 0 && value % step == 0; units++)
        value /= step;
    snprintf(spelt.text, sizeof spelt.text, "%" PRIu64 "%s", value, *units);
    return spelt;
}

struct nf_quantity_text nf_spell_rate(uint64_t rate)
{
    return spell(rate, 1000, (const char *[]){"bit", "kbit", "Mbit", "Gbit", NULL});
}

struct nf_quantity_text nf_spell_size(uint64_t bytes)
{
    return spell(bytes, NF_KIB, (const char *[]){"B", "KiB", "MiB", "GiB", NULL});
}

struct nf_quantity_text nf_spell_delay(nf_time time)
{
    return spell(time, 1000, (const char *[]){"ns", "us", "ms", "s", NULL});
}

struct nf_quantity_text nf_show_rate(double rate)
{
    const char *const *prefix = (const char *[]){"", "k", "M", "G", "T", NULL};
    struct nf_quantity_text shown;

    for (; prefix[1] && rate >= 999.95; prefix++)
        rate /= 1000;
    snprintf(shown.text, sizeof shown.text, "%.4g %sbit/s", rate, *prefix);
    return shown;
}

struct nf_quantity_text nf_show_time(double seconds)
{
    static const struct unit units[] = {
        {"d", 86400}, {"h", 3600}, {"s", 1}, {"ms", 1e-3}, {"us", 1e-6}};
    const struct unit *unit = units;
    struct nf_quantity_text shown;

    while (unit < units + NF_LENGTH(units) - 1 &&
           seconds < unit->factor * (unit->factor > 1 ? 2 : 1))
        unit++;
    snprintf(shown.text, sizeof shown.text, "%.4g %s", seconds / unit->factor,
             seconds > 0 ? unit->name : "s");
    return shown;
}
