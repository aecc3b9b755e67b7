#include "inference/evaluate/curves.h"

#include "util/svg.h"

#include <inttypes.h>
#include <math.h>

#define LEFT 60.0
#define WIDTH 560.0
#define TOP 40.0
#define HEIGHT 320.0
#define LEGEND (LEFT + WIDTH + 20)

static double first_decade(const struct nf_curves *curves)
{
    return floor(log10(curves->photons[0]));
}

static double decades(const struct nf_curves *curves)
{
    return fmax(ceil(log10(curves->photons[curves->photon_count - 1])) - first_decade(curves), 1);
}

static double x_of(const struct nf_curves *curves, double photons)
{
    return LEFT + WIDTH * (log10(photons) - first_decade(curves)) / decades(curves);
}

static double y_of(double share)
{
    return TOP + HEIGHT * (1 - share);
}

static void draw_axes(const struct nf_curves *curves, FILE *to)
{
    char text[64];

    for (int percent = 0; percent <= 100; percent += 20) {
        fprintf(to, "<path d=\"M%.0f %.1fh%.0f\" stroke=\"#e4e4e4\"/>\n", LEFT,
                y_of(percent / 100.0), WIDTH);
        snprintf(text, sizeof text, "%d%%", percent);
        nf_svg_text(to, LEFT - 6, y_of(percent / 100.0) + 4, "end", text);
    }
    for (int decade = 0; decade <= (int)decades(curves); decade++) {
        double photons = pow(10, first_decade(curves) + decade);

        fprintf(to, "<path d=\"M%.1f %.0fv%.0f\" stroke=\"#e4e4e4\"/>\n", x_of(curves, photons),
                TOP, HEIGHT);
        snprintf(text, sizeof text, "%g", photons);
        nf_svg_text(to, x_of(curves, photons), TOP + HEIGHT + 16, "middle", text);
    }
    nf_svg_text(to, LEFT + WIDTH / 2, TOP + HEIGHT + 36, "middle",
                "Photons for each multiply-accumulate");
}

/* Leaves the path open, for the caller's points. */
static void begin_line(FILE *to, uint32_t index, const char *style, const char *name)
{
    double y = TOP + 10 + 18 * index;

    nf_svg_text(to, LEGEND + 30, y + 4, "start", name);
    fprintf(to, "<path fill=\"none\" stroke-width=\"2\" %s d=\"M%.0f %.0fh24", style, LEGEND, y);
}

void nf_curves_draw(const struct nf_curves *curves, FILE *to)
{
    static const char *const colours[NF_SWEEP_BITS_MAX] = {
        "#d55e00", "#e69f00", "#009e73", "#0072b2", "#8c6bb1", "#56b4e9", "#cc79a7", "#999999"};

    nf_svg_begin(to, LEGEND + 100, TOP + HEIGHT + 50);
    nf_svg_text(to, LEFT, 22, "start", curves->title);
    draw_axes(curves, to);
    begin_line(to, 0, "stroke=\"black\" stroke-dasharray=\"4\"", "digital");
    fprintf(to, "M%.0f %.1fh%.0f\"/>\n", LEFT, y_of(curves->digital), WIDTH);
    for (uint32_t i = 0; i < curves->bit_count; i++) {
        char style[32];
        char name[32];

        snprintf(style, sizeof style, "stroke=\"%s\"", colours[i]);
        snprintf(name, sizeof name, "%" PRIu64 " bits", curves->bits[i]);
        begin_line(to, i + 1, style, name);
        for (uint32_t j = 0; j < curves->photon_count; j++)
            fprintf(to, "%c%.1f %.1f", j ? 'L' : 'M', x_of(curves, curves->photons[j]),
                    y_of(curves->shares[i][j]));
        fputs("\"/>\n", to);
        for (uint32_t j = 0; j < curves->photon_count; j++)
            fprintf(to, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3\" fill=\"%s\"/>\n",
                    x_of(curves, curves->photons[j]), y_of(curves->shares[i][j]), colours[i]);
    }
    fputs("</svg>\n", to);
}
