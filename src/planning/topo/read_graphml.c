/* GraphML, as the Internet Topology Zoo, NetworkX and yEd write it. */
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "planning/topo/formats.h"
#include "util/library.h"

#include <libxml/parser.h>
#include <stdlib.h>
#include <string.h>

#define FUNCTIONS(X) X(xmlReadMemory) X(xmlGetLastError) X(xmlGetLineNo) X(xmlFreeDoc)
#define ATTRIBUTES_MAX 1000 /* The most attributes in one tag. */
#define SPACE " \t\r\n"
#define RATE_MAX 1e14
#define PARSE_OPTIONS                                                                  \
    (XML_PARSE_NONET | XML_PARSE_NOERROR | XML_PARSE_NOWARNING | XML_PARSE_BIG_LINES | \
     XML_PARSE_NOCDATA)

static struct {
    FUNCTIONS(NF_LIBRARY_FIELD)
} xml;

static const struct nf_packages packages = {.debian = "libxml2", .rhel = "libxml2"};

struct reader {
    struct nf_topology *topology;
    struct nf_error *error;
    struct nf_arena arena;
    json_t *keys;     /* Each key's name, by its id. */
    json_t *defaults; /* Each key's default, by its name. */
    json_t *numbers;  /* Each node's number, by its id. */
    uint32_t skipped; /* The blank lines before the text that libxml2 was given. */
    bool directed;
    bool warned;
    NF_LIST(const xmlNode *) nodes;
    NF_LIST(const xmlNode *) edges;
};

#define fail(reader, element, ...) \
    nf_topo_fail((reader)->topology, line_of(reader, element), (reader)->error, __VA_ARGS__)

static uint32_t line_of(const struct reader *reader, const xmlNode *element)
{
    return reader->skipped + (uint32_t)xml.xmlGetLineNo(element);
}

static bool is(const xmlNode *node, const char *name)
{
    return node->type == XML_ELEMENT_NODE && strcasecmp((const char *)node->name, name) == 0;
}

static const char *text_in(const xmlNode *child)
{
    return child && (child->type == XML_TEXT_NODE || child->type == XML_CDATA_SECTION_NODE)
               ? (const char *)child->content
               : "";
}

static const char *attribute(const xmlNode *element, const char *name)
{
    for (const xmlAttr *at = element->properties; at; at = at->next) {
        if (strcasecmp((const char *)at->name, name) == 0)
            return text_in(at->children);
    }
    return "";
}

static char *copy_text(struct reader *reader, const char *text)
{
    return nf_plain_spaces(nf_arena_print(&reader->arena, "%s", text));
}

/* The element's data under the first of the names that it has, or NULL. */
static const char *data(struct reader *reader, const xmlNode *element, const char *const *names)
{
    for (; *names; names++) {
        for (const xmlNode *child = element->children; child; child = child->next) {
            const char *name =
                is(child, "data")
                    ? json_string_value(json_object_get(reader->keys, attribute(child, "key")))
                    : NULL;

            if (name && strcasecmp(name, *names) == 0 && *text_in(child->children))
                return nf_trim(copy_text(reader, text_in(child->children)));
        }
        const char *fallback = json_string_value(json_object_get(reader->defaults, *names));
        if (fallback)
            return fallback;
    }
    return NULL;
}

#define DATA(reader, element, ...) data(reader, element, (const char *[]){__VA_ARGS__, NULL})

static void read_key(struct reader *reader, const xmlNode *key)
{
    const char *id = attribute(key, "id");
    const char *name = *attribute(key, "attr.name") ? attribute(key, "attr.name") : id;

    json_object_set_new(reader->keys, id, json_string(name));
    for (const xmlNode *child = key->children; child; child = child->next) {
        if (is(child, "default") && *text_in(child->children))
            json_object_set_new(reader->defaults, name,
                                json_string(copy_text(reader, text_in(child->children))));
    }
}

// NOLINTNEXTLINE(misc-no-recursion): the depth is checked
static bool gather(struct reader *reader, const xmlNode *element, int depth)
{
    if (depth > NF_TOPO_DEPTH_MAX)
        return fail(reader, element, "it is nested too deeply");
    if (is(element, "hyperedge"))
        return fail(reader, element, "a hyperedge is no link: make it a switch");
    if (is(element, "key"))
        read_key(reader, element);
    else if (is(element, "graph"))
        reader->directed |= strcasecmp(attribute(element, "edgedefault"), "directed") == 0;
    else if (is(element, "node"))
        NF_PUSH(&reader->arena, reader->nodes, element);
    else if (is(element, "edge"))
        NF_PUSH(&reader->arena, reader->edges, element);
    for (const xmlNode *child = element->children; child; child = child->next) {
        if (child->type == XML_ENTITY_REF_NODE)
            return fail(reader, element, "unknown entity '&%.32s;'", (const char *)child->name);
        if (child->type == XML_ELEMENT_NODE && !gather(reader, child, depth + 1))
            return false;
    }
    return true;
}

static bool add_node(struct reader *reader, const xmlNode *element)
{
    const char *id = attribute(element, "id");
    const char *name = DATA(reader, element, "name", "label");
    const char *role = DATA(reader, element, "role");
    struct nf_topo_node node = {
        .name = name ? name : copy_text(reader, id),
        .line = line_of(reader, element),
        .is_switch = role && (!strcasecmp(role, "switch") || !strcasecmp(role, "router")),
    };

    if (!*id)
        return fail(reader, element, "a node has no id");
    if (json_object_get(reader->numbers, id))
        return fail(reader, element, "duplicate node '%.64s'", id);
    json_object_set_new(reader->numbers, id, json_integer(reader->topology->nodes.count));
    return nf_topo_import_node(reader->topology, node, reader->error);
}

/* The Topology Zoo gives bits a second, or a number and a letter. Its labels are free text. */
static bool read_rate(struct reader *reader, const xmlNode *edge, uint64_t *rate)
{
    const char *raw = DATA(reader, edge, "LinkSpeedRaw", "rate_bps");
    const char *text = DATA(reader, edge, "rate", "bandwidth", "capacity", "speed", "LinkSpeed");
    const char *unit = DATA(reader, edge, "LinkSpeedUnits");
    char *end = NULL;

    if (raw) {
        double value = strtod(raw, &end);

        if (*end || !(value >= 0 && value <= RATE_MAX))
            return fail(reader, edge, "'%.64s' is not a rate in bits a second", raw);
        *rate = (uint64_t)value;
        return true;
    }
    return !text ||
           nf_parse_rate("rate", nf_arena_print(&reader->arena, "%s%s", text, unit ? unit : ""),
                         rate, reader->error) ||
           fail(reader, edge, "%s", reader->error->message);
}

static bool is_number(const char *text)
{
    char *end = NULL;

    return strtod(text, &end) > 0 && !*end;
}

/* Programs disagree on the unit of a bare number, so such a delay does not count. */
static bool read_delay(struct reader *reader, const xmlNode *edge, nf_time *delay)
{
    const char *milliseconds = DATA(reader, edge, "delay_ms", "latency_ms");
    const char *text = milliseconds ? nf_arena_print(&reader->arena, "%sms", milliseconds)
                                    : DATA(reader, edge, "delay", "latency");

    if (text && is_number(text)) {
        if (!reader->warned)
            nf_log("warning: %s, line %u: delays without a unit, such as '%.64s', are ignored; "
                   "add the unit, or name the key delay_ms",
                   reader->topology->source, line_of(reader, edge), text);
        reader->warned = true;
        return true;
    }
    return !text || nf_parse_delay("delay", text, delay, reader->error) ||
           fail(reader, edge, "%s", reader->error->message);
}

static bool add_edge(struct reader *reader, const xmlNode *edge)
{
    struct nf_topology *topology = reader->topology;
    struct nf_topo_link link = {.line = line_of(reader, edge)};

    for (int end = 0; end < 2; end++) {
        const char *id = attribute(edge, end ? "target" : "source");
        const json_t *number = json_object_get(reader->numbers, id);

        if (!number)
            return fail(reader, edge, "unknown node '%.64s'", id);
        link.ends[end] = (uint32_t)json_integer_value(number);
    }
    uint32_t arc = nf_topo_find_arc(topology, link.ends[0], link.ends[1]);

    if (!read_rate(reader, edge, &link.rate) || !read_delay(reader, edge, &link.delay))
        return false;
    /* A link has one delay, so the longest of its cables and directions is used. */
    if (arc != NF_NONE)
        topology->links.at[arc / 2].delay = nf_max(nf_arc_delay(topology, arc), link.delay);
    if (!reader->directed || arc == NF_NONE || arc % 2 == 0)
        return link.ends[0] == link.ends[1] || nf_topo_add_cable(topology, link, reader->error);
    /* This edge is the reverse of an earlier one. A link has one rate, so the lower is used. */
    struct nf_topo_link *there = &topology->links.at[arc / 2];
    if (link.rate > 0 && (there->rate == 0 || link.rate * there->cables < there->rate))
        there->rate = link.rate * there->cables;
    return true;
}

static bool read_document(struct reader *reader, const xmlDoc *document)
{
    bool ok = true;

    for (const xmlNode *root = document->children; ok && root; root = root->next) {
        if (root->type == XML_ELEMENT_NODE)
            ok = is(root, "graphml") ? gather(reader, root, 0)
                                     : fail(reader, root, "this is XML, but not GraphML");
    }
    for (uint32_t i = 0; ok && i < reader->nodes.count; i++)
        ok = add_node(reader, reader->nodes.at[i]);
    for (uint32_t i = 0; ok && i < reader->edges.count; i++)
        ok = add_edge(reader, reader->edges.at[i]);
    return ok;
}

/* A first pass over the text, which rejects what would make libxml2 slow. */
static bool prescan(const struct nf_topology *topology, const char *text, struct nf_error *error)
{
    for (uint32_t line = 1, attributes = 0; *text; text++) {
        line += *text == '\n';
        attributes = *text == '<' ? 0 : attributes + (*text == '=');
        if (attributes > ATTRIBUTES_MAX)
            return nf_topo_fail(topology, line, error, "a tag has more than %d attributes",
                                ATTRIBUTES_MAX);
        if (*text == '<' && (!strncmp(text, "<!ENTITY", 8) || !strncmp(text, "<!ATTLIST", 9)))
            return nf_topo_fail(
                topology, line, error,
                "it declares XML entities or attributes, which can expand without end");
    }
    return true;
}

/* prescan() sees bytes, so its limits hold only where no other bytes can stand for markup, as they
 * can in UTF-7. This decides nothing about how a file is decoded. */
static bool check_encoding(const struct nf_topology *topology, const char *text,
                           struct nf_error *error)
{
    static const char *const families[] = {
        "UTF-8",   "UTF8",     "UTF-16", "US-ASCII", "ASCII",    "ISO-8859",
        "ISO8859", "ISO_8859", "latin",  "windows-", "cp125",    "mac",
        "KOI8",    "EUC",      "GB",     "Big5",     "Shift_JIS"};
    const char *start = text + strspn(text, SPACE);
    const char *name = memmem(start, strcspn(start, ">"), "encoding", strlen("encoding"));

    if (strncmp(start, "<?xml", strlen("<?xml")) != 0 || !name)
        return true;
    name += strlen("encoding");
    name += strspn(name, SPACE "=\"'");
    for (size_t i = 0; i < NF_LENGTH(families); i++) {
        if (strncasecmp(name, families[i], strlen(families[i])) == 0)
            return true;
    }
    return nf_topo_fail(topology, 0, error, "netfold does not read '%.*s'; save it as UTF-8",
                        (int)nf_min(strcspn(name, "\"'"), 32), name);
}

/* libxml2 decodes the bytes, unless a byte-order mark has made them UTF-8 already. It allows no
 * blank lines before the declaration. */
static xmlDoc *parse(struct reader *reader, const struct nf_topo_file *file)
{
    const char *start = file->bytes;

    for (; *start && strchr(SPACE, *start); start++)
        reader->skipped += *start == '\n';
    xmlDoc *document =
        xml.xmlReadMemory(start, (int)strlen(start), NULL, NULL,
                          PARSE_OPTIONS | (file->has_byte_order_mark ? XML_PARSE_IGNORE_ENC : 0));
    if (document)
        return document;
    const xmlError *why = xml.xmlGetLastError();
    const char *message = why && why->message ? why->message : "no memory";

    (void)nf_topo_fail(reader->topology, why ? reader->skipped + (uint32_t)why->line : 0,
                       reader->error,
                       "this XML is cut off, malformed or not in its declared encoding: %.*s",
                       (int)strcspn(message, "\n"), message);
    return NULL;
}

bool nf_read_graphml(struct nf_topology *topology, const struct nf_topo_file *file,
                     struct nf_error *error)
{
    struct reader reader = {topology, error};

    if ((!file->has_byte_order_mark && !check_encoding(topology, file->bytes, error)) ||
        !prescan(topology, file->bytes, error) ||
        !nf_library_load(NF_XML_LIBRARY, packages,
                         (const char *[]){FUNCTIONS(NF_LIBRARY_NAME) NULL}, &xml, error))
        return false;
    xmlDoc *document = parse(&reader, file);
    if (!document)
        return false;
    reader.keys = json_object();
    reader.defaults = json_object();
    reader.numbers = json_object();
    bool ok = read_document(&reader, document);
    json_decref(reader.keys);
    json_decref(reader.defaults);
    json_decref(reader.numbers);
    nf_arena_free(&reader.arena);
    xml.xmlFreeDoc(document);
    return ok;
}
