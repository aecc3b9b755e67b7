#include "daemon/event_log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:/[]"
/* In ASCII, so that no name can steer a terminal or break a line. */
#define ENCODING (JSON_COMPACT | JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6))

static enum nf_level least = NF_WARNING;
static bool as_json;

void nf_event_log_start(bool json)
{
    least = NF_INFO;
    as_json = json;
}

static json_t *timestamp(void)
{
    struct timespec now;
    struct tm parts;
    char text[32];

    clock_gettime(CLOCK_REALTIME, &now);
    strftime(text, sizeof text, "%FT%T", gmtime_r(&now.tv_sec, &parts));
    return json_sprintf("%s.%03ldZ", text, now.tv_nsec / 1000000);
}

static void write_logfmt(json_t *entry, FILE *line)
{
    const char *separator = "";
    const char *key = NULL;
    json_t *value = NULL;

    json_object_foreach (entry, key, value) {
        const char *text = json_string_value(value);

        fprintf(line, "%s%s=", separator, key);
        if (text && text[0] && !text[strspn(text, PLAIN)])
            fputs(text, line);
        else
            json_dumpf(value, line, ENCODING);
        separator = " ";
    }
}

void nf_log_event(enum nf_level level, const char *message, const char *fields, ...)
{
    char *text = NULL;
    size_t size = 0;
    va_list arguments;

    va_start(arguments, fields);
    json_t *own = json_vpack_ex(NULL, 0, fields, arguments);
    va_end(arguments);
    json_t *entry = json_pack("{so ss ss}", "time", timestamp(), "level",
                              level == NF_INFO ? "info" : "warning", "msg", message);
    json_object_update_new(entry, own);
    FILE *line = entry && level >= least ? open_memstream(&text, &size) : NULL;
    if (line) {
        if (as_json)
            json_dumpf(entry, line, ENCODING);
        else
            write_logfmt(entry, line);
        fputc('\n', line);
        if (fclose(line) == 0)
            fputs(text, stderr);
    }
    free(text);
    json_decref(entry);
}
