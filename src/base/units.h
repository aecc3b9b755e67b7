/* Reads quantities as people type them: in any letter case, with or without spaces.
 * `what` names the flag or variable in the error. */
#ifndef NF_BASE_UNITS_H
#define NF_BASE_UNITS_H

#include "base/error.h"
#include "base/numbers.h"

/* A whole number from `low` to `high`. */
bool nf_parse_count(const char *what, const char *text, uint64_t low, uint64_t high,
                    uint64_t *value, struct nf_error *error);

/* A count as tables have it, read exactly: "12", pandas' "12.0" or R's "1.2e+07". */
bool nf_parse_whole(const char *what, const char *text, int64_t *value, struct nf_error *error);

/* Bytes from `low` to `high`: "64", "64K", "1.5 MiB", "2MB". K, M and G alone are powers of 1024,
 * as in nccl-tests; kB, MB and GB are powers of 1000. */
bool nf_parse_size(const char *what, const char *text, uint64_t low, uint64_t high, uint64_t *bytes,
                   struct nf_error *error);

/* Bits a second: "500Mbit", "10G", "10 Gbps", "1.25GB/s". Only a capital B means bytes. */
bool nf_parse_rate(const char *what, const char *text, uint64_t *rate, struct nf_error *error);

/* From 1 ms up, in any unit from ns to d: "30", "2.5s", "250ms". A bare number is seconds. */
bool nf_parse_duration(const char *what, const char *text, nf_time *time, struct nf_error *error);

/* A short time, which needs its unit: "25ms", "10us", "0". */
bool nf_parse_delay(const char *what, const char *text, nf_time *time, struct nf_error *error);

/* From 0 up. A bare number is seconds. */
bool nf_parse_moment(const char *what, const char *text, nf_time *time, struct nf_error *error);

/* From `low` to `high`, which are not negative: "0.5", "1e6". */
bool nf_parse_number(const char *what, const char *text, double low, double high, double *number,
                     struct nf_error *error);

/* A number from 0.01 to 1000. */
bool nf_parse_weight(const char *what, const char *text, double *weight, struct nf_error *error);

/* From 0 to 1: "1%" or "0.01". */
bool nf_parse_fraction(const char *what, const char *text, double *fraction,
                       struct nf_error *error);

/* "1", "on", "yes" or "true", and their opposites. */
bool nf_parse_switch(const char *what, const char *text, bool *value, struct nf_error *error);

/* The same of a variable. An unset one leaves the value as it is. */
bool nf_switch_read(const char *name, bool *value, struct nf_error *error);

/* One of the words that `name_of` gives for 0 up to `count`. */
bool nf_parse_choice(const char *what, const char *text, const char *(*name_of)(unsigned),
                     unsigned count, unsigned *value, struct nf_error *error);

struct nf_quantity_text {
    char text[32];
};

/* Exact, for files that these functions read back: "1500Mbit", "64MiB", "25ms". */
struct nf_quantity_text nf_spell_rate(uint64_t rate);
struct nf_quantity_text nf_spell_size(uint64_t bytes);
struct nf_quantity_text nf_spell_delay(nf_time time);

/* Rounded, for people: "66.67 Gbit/s", "1.5 h". */
struct nf_quantity_text nf_show_time(double seconds);
struct nf_quantity_text nf_show_rate(double rate);

#endif
