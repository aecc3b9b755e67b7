#include "util/meter.h"

#include "base/clock.h"

#include <stdio.h>
#include <unistd.h>

#define ON_TERMINAL NF_SECOND
#define IN_LOG (5 * NF_SECOND)

static void report(struct nf_meter *meter, double amount, const char *unit)
{
    nf_time now = nf_now();

    if (!meter->what || now - meter->since < ON_TERMINAL)
        return;
    bool terminal = isatty(STDERR_FILENO);
    if (!terminal && now - meter->since < IN_LOG)
        return;
    fprintf(stderr, "netfold: %.0f%s of the %s%c", amount, unit, meter->what,
            terminal ? '\r' : '\n');
    meter->since = now;
    meter->shown = terminal;
}

void nf_meter_show(struct nf_meter *meter, double fraction)
{
    if (fraction < 1) {
        report(meter, 100 * fraction, "%");
    } else if (meter->shown) {
        fputs("\r\033[K", stderr);
        meter->shown = false;
    }
}

void nf_meter_count(struct nf_meter *meter, uint64_t done, uint64_t total)
{
    if (total > 0)
        nf_meter_show(meter, (double)done / (double)total);
    else
        report(meter, (double)done / NF_MIB, " MiB");
}
