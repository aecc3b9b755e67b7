#include "planning/topo/document.h"

#include "planning/topo/formats.h"

#include <string.h>

#define ANCHORS_MAX 1000 /* libyaml compares each anchor with all the others. */

static bool report(struct nf_document *document, const yaml_parser_t *parser)
{
    bool ended = parser->eof && parser->unread <= 1;
    bool in_braces = parser->context && strstr(parser->context, "flow");
    yaml_mark_t mark = parser->context && in_braces ? parser->context_mark : parser->problem_mark;

    if (parser->error == YAML_READER_ERROR)
        mark = parser->mark;
    return nf_topo_fail(document->topology, (uint32_t)mark.line + 1, document->error,
                        "this is not YAML: %s%s", parser->problem ? parser->problem : "no memory",
                        ended       ? "; is the file cut off?"
                        : in_braces ? "; inside braces, a range needs quotes: \"h[1-4]\""
                                    : "");
}

struct prescan_counts {
    int depth;
    int anchors;
    int documents;
};

static const char *count_event(struct prescan_counts *prescan_counts, const yaml_event_t *event)
{
    yaml_event_type_t type = event->type;
    bool opens = type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT;

    prescan_counts->depth += opens;
    prescan_counts->depth -= type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT;
    prescan_counts->anchors +=
        (type == YAML_SCALAR_EVENT && event->data.scalar.anchor) ||
        (type == YAML_SEQUENCE_START_EVENT && event->data.sequence_start.anchor) ||
        (type == YAML_MAPPING_START_EVENT && event->data.mapping_start.anchor);
    prescan_counts->documents += opens && prescan_counts->depth == 1;
    if (type == YAML_SCALAR_EVENT && memchr(event->data.scalar.value, 0, event->data.scalar.length))
        return "a text holds a NUL";
    if (prescan_counts->depth > NF_TOPO_DEPTH_MAX)
        return "it is nested too deeply";
    if (prescan_counts->anchors > ANCHORS_MAX)
        return "it has too many anchors";
    return prescan_counts->documents > 1 ? "a second document starts here" : NULL;
}

/* A first pass over the text, which rejects what would make libyaml's loader slow. */
static bool prescan(struct nf_document *document, yaml_parser_t *parser)
{
    struct prescan_counts prescan_counts = {0};

    for (bool ended = false; !ended;) {
        yaml_event_t event;

        if (!yaml_parser_parse(parser, &event))
            return report(document, parser);
        const char *fault = count_event(&prescan_counts, &event);
        uint32_t line = (uint32_t)event.start_mark.line + 1;
        ended = event.type == YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
        if (fault)
            return nf_topo_fail(document->topology, line, document->error, "%s", fault);
    }
    return true;
}

static bool load(struct nf_document *document, yaml_parser_t *parser)
{
    return yaml_parser_load(parser, &document->yaml) || report(document, parser);
}

static bool parse(struct nf_document *document, const char *text,
                  bool (*pass)(struct nf_document *, yaml_parser_t *))
{
    yaml_parser_t parser;

    if (!yaml_parser_initialize(&parser))
        return nf_fail_memory(document->error);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, strlen(text));
    bool ok = pass(document, &parser);
    yaml_parser_delete(&parser);
    return ok;
}

/* Returns the offset of the line's comment, or its size if it has none. */
static size_t find_comment(const char *line, size_t size)
{
    char quote = '\0';

    for (size_t i = 0; i < size; i++) {
        bool starts_word = i == 0 || strchr(" \t[{,", line[i - 1]);
        bool escapes = quote == '"' ? line[i] == '\\' : quote && strncmp(line + i, "''", 2) == 0;

        if (escapes)
            i++;
        else if (quote && line[i] == quote)
            quote = '\0';
        else if (!quote && starts_word && strchr("\"'", line[i]))
            quote = line[i];
        else if (!quote && line[i] == '#' && (i == 0 || strchr(" \t", line[i - 1])))
            return i;
    }
    return size;
}

/* A comment means nothing in any encoding, but libyaml refuses the file for one that is not UTF-8.
 * So such a comment is erased. Anywhere else, such bytes are an error. */
static bool check_encoding(struct nf_document *document, char *text)
{
    const char *fault = text + nf_topo_utf8_span(text);

    for (uint32_t line = 1; *fault; line++) {
        size_t size = strcspn(text, "\r\n");

        if (fault < text + size) {
            size_t comment = find_comment(text, size);

            if (fault < text + comment)
                return nf_topo_fail(document->topology, line, document->error,
                                    "this line " NF_TOPO_NOT_UTF8);
            memset(text + comment + 1, ' ', size - comment - 1);
            fault += nf_topo_utf8_span(fault);
        }
        text += size + (strncmp(text + size, "\r\n", 2) == 0) + (text[size] != '\0');
    }
    return true;
}

bool nf_document_open(struct nf_document *document, char *text)
{
    return check_encoding(document, text) && parse(document, text, prescan) &&
           parse(document, text, load);
}

void nf_document_close(struct nf_document *document)
{
    yaml_document_delete(&document->yaml);
}

bool nf_document_parsed(struct nf_document *document, const yaml_node_t *node, bool ok)
{
    if (!ok)
        nf_error_locate(document->error, document->topology->source, nf_line_of(node));
    return ok;
}

const char *nf_text_of(const yaml_node_t *node)
{
    if (node->type == YAML_SCALAR_NODE)
        return (const char *)node->data.scalar.value;
    return node->type == YAML_SEQUENCE_NODE ? "[a list]" : "[a mapping]";
}

bool nf_is_blank(const yaml_node_t *node)
{
    return !node || !*nf_text_of(node) || !strcmp(nf_text_of(node), "~") ||
           !strcasecmp(nf_text_of(node), "null");
}

/* `merged` receives the value of the merge key "<<". A key that already has a value from a nearer
 * mapping keeps it. */
static bool read_fields(struct nf_document *document, const yaml_node_t *mapping, const char *what,
                        const char *const *keys, const yaml_node_t **values,
                        const yaml_node_t **merged)
{
    uint64_t seen = 0;

    if (mapping->type != YAML_MAPPING_NODE)
        return nf_document_fail(document, mapping,
                                "%s is a mapping with keys such as %s, not '%.32s'", what, keys[0],
                                nf_text_of(mapping));
    for (const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
         pair < mapping->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = yaml_document_get_node(&document->yaml, pair->key);
        const yaml_node_t *value = yaml_document_get_node(&document->yaml, pair->value);
        unsigned index = 0;

        if (strcmp(nf_text_of(key), "<<") == 0 && !*merged) {
            *merged = value;
            continue;
        }
        if (!nf_document_parsed(document, key,
                                nf_find_key(what, nf_text_of(key), keys, &index, document->error)))
            return false;
        if (seen >> index & 1)
            return nf_document_fail(document, key, "duplicate key '%s'", keys[index]);
        seen |= UINT64_C(1) << index;
        values[index] = values[index] ? values[index] : value;
    }
    return true;
}

bool nf_document_fields(struct nf_document *document, const yaml_node_t *mapping, const char *what,
                        const char *const *keys, const yaml_node_t **values)
{
    for (int depth = 0; !nf_is_blank(mapping); depth++) {
        const yaml_node_t *merged = NULL;

        if (depth == NF_TOPO_DEPTH_MAX)
            return nf_document_fail(document, mapping, "it is nested too deeply");
        if (!read_fields(document, mapping, what, keys, values, &merged))
            return false;
        mapping = merged;
    }
    return true;
}

uint32_t nf_item_count(const yaml_node_t *list)
{
    if (nf_is_blank(list) || list->type != YAML_SEQUENCE_NODE)
        return !nf_is_blank(list);
    return (uint32_t)(list->data.sequence.items.top - list->data.sequence.items.start);
}

const yaml_node_t *nf_item(struct nf_document *document, const yaml_node_t *list, uint32_t index)
{
    if (list->type != YAML_SEQUENCE_NODE)
        return list;
    return yaml_document_get_node(&document->yaml, list->data.sequence.items.start[index]);
}
