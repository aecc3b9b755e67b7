#include "inference/model/layer.h"

#include <inttypes.h>
#include <string.h>

/* ---- At load ---- */

const struct nf_layer_kind *nf_layer_kind_named(const char *name)
{
    static const struct nf_layer_kind *const families[] = {
        nf_activation_layers, nf_arithmetic_layers, nf_dense_layers,  nf_moving_layers,
        nf_reducing_layers,   nf_shaping_layers,    nf_window_layers,
    };

    for (size_t i = 0; i < NF_LENGTH(families); i++) {
        for (const struct nf_layer_kind *kind = families[i]; kind->name; kind++) {
            if (strcmp(kind->name, name) == 0)
                return kind;
        }
    }
    return NULL;
}

static bool is_word(const char *word, const char *text, size_t length)
{
    return strlen(word) == length && memcmp(word, text, length) == 0;
}

static const struct nf_attribute *find(const struct nf_layer *layer, const char *name,
                                       size_t length)
{
    for (uint32_t i = 0; i < layer->attribute_count; i++) {
        if (is_word(layer->attributes[i].name, name, length))
            return &layer->attributes[i];
    }
    return NULL;
}

static const char *next_rule(const char *rule)
{
    rule += strcspn(rule, " ");
    return rule + strspn(rule, " ");
}

/* `rule` points at the letter of the attribute's form, in the kind's `attributes`. */
static bool obeys(const struct nf_layer *layer, const struct nf_attribute *attribute,
                  const char *rule, struct nf_error *error)
{
    if (attribute->form != *rule++)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the attribute '%s' has the wrong type",
                       attribute->name);
    uint32_t input = *rule == '@' ? (uint32_t)(rule[1] - '0') : NF_PORTS_MAX;
    if (input < layer->input_count && layer->inputs[input] != NF_OMITTED)
        return nf_fail(error, NETFOLD_ERR_INVALID, "'%s' is both an attribute and an input",
                       attribute->name);
    if (*rule != '=')
        return true;
    for (; *rule == '=' || *rule == '|'; rule += 1 + strcspn(rule + 1, "| ")) {
        if (is_word(attribute->text, rule + 1, strcspn(rule + 1, "| ")))
            return true;
    }
    return nf_fail(error, NETFOLD_ERR_INVALID, "the attribute %s=%.64s is not supported",
                   attribute->name, attribute->text);
}

static bool check_attribute(const struct nf_layer *layer, const struct nf_attribute *attribute,
                            struct nf_error *error)
{
    if (find(layer, attribute->name, strlen(attribute->name)) != attribute)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the attribute '%s' is given twice",
                       attribute->name);
    for (const char *rule = layer->kind->attributes; *rule; rule = next_rule(rule)) {
        const char *name = rule + (*rule == '!');
        size_t length = strcspn(name, ":");

        if (is_word(attribute->name, name, length))
            return obeys(layer, attribute, name + length + 1, error);
    }
    return nf_fail(error, NETFOLD_ERR_INVALID, "the attribute '%.64s' is not supported",
                   attribute->name);
}

static bool check_ports(const struct nf_layer *layer, struct nf_error *error)
{
    const struct nf_layer_kind *kind = layer->kind;
    uint32_t needed = kind->inputs_max == NF_PORTS_MAX ? layer->input_count : 0;

    if (layer->input_count > kind->inputs_max)
        return nf_fail(error, NETFOLD_ERR_INVALID, "it has %u inputs, and up to %u are supported",
                       layer->input_count, kind->inputs_max);
    for (uint32_t i = 0; i < nf_max(needed, kind->inputs_min); i++) {
        if (i >= layer->input_count || layer->inputs[i] == NF_OMITTED)
            return nf_fail(error, NETFOLD_ERR_INVALID, "its input %u is missing", i + 1);
    }
    if (layer->output_count == 0 || layer->outputs[0] == NF_OMITTED)
        return nf_fail(error, NETFOLD_ERR_INVALID, "its first output is missing");
    return layer->output_count <= nf_max(kind->outputs_max, 1) ||
           nf_fail(error, NETFOLD_ERR_INVALID, "its %u outputs are more than is supported",
                   layer->output_count);
}

bool nf_layer_check(const struct nf_layer *layer, struct nf_error *error)
{
    if (layer->opset < layer->kind->since)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "it is supported from opset %u on, and the model has %" PRId64,
                       layer->kind->since, layer->opset);
    for (uint32_t i = 0; i < layer->attribute_count; i++) {
        if (!check_attribute(layer, &layer->attributes[i], error))
            return false;
    }
    for (const char *rule = layer->kind->attributes; *rule; rule = next_rule(rule)) {
        int length = (int)strcspn(rule + 1, ":");

        if (*rule == '!' && !find(layer, rule + 1, (size_t)length))
            return nf_fail(error, NETFOLD_ERR_INVALID, "the attribute '%.*s' is missing", length,
                           rule + 1);
    }
    return check_ports(layer, error) &&
           (!layer->kind->check || layer->kind->check(&(struct nf_pass){layer, .error = error}));
}

/* ---- Attributes ---- */

const struct nf_tensor *nf_pass_attribute(const struct nf_pass *pass, const char *name)
{
    const struct nf_attribute *attribute = find(pass->layer, name, strlen(name));

    return attribute ? &attribute->value : NULL;
}

int64_t nf_pass_integer(const struct nf_pass *pass, const char *name, int64_t usual)
{
    const struct nf_tensor *value = nf_pass_attribute(pass, name);

    return value ? *(const int64_t *)value->data : usual;
}

float nf_pass_real(const struct nf_pass *pass, const char *name, float usual)
{
    const struct nf_tensor *value = nf_pass_attribute(pass, name);

    return value ? *(const float *)value->data : usual;
}

const char *nf_pass_text(const struct nf_pass *pass, const char *name, const char *usual)
{
    const struct nf_attribute *attribute = find(pass->layer, name, strlen(name));

    return attribute ? attribute->text : usual;
}

const struct nf_tensor *nf_pass_operand(const struct nf_pass *pass, const char *name,
                                        uint32_t input)
{
    return pass->in[input] ? pass->in[input] : nf_pass_attribute(pass, name);
}

/* ---- Axes ---- */

bool nf_pass_axis(struct nf_pass *pass, int64_t given, uint32_t axes, uint32_t *axis)
{
    if (given < -(int64_t)axes || given >= axes)
        return nf_refuse(pass, "there is no axis %" PRId64 " among %u", given, axes);
    *axis = (uint32_t)(given < 0 ? given + axes : given);
    return true;
}

bool nf_pass_axes(struct nf_pass *pass, const struct nf_tensor *list, uint32_t axes,
                  struct nf_axes *chosen)
{
    *chosen = (struct nf_axes){0};
    for (int64_t i = 0; i < (list ? list->count : axes); i++) {
        uint32_t axis = 0;

        if (!nf_pass_axis(pass, list ? nf_tensor_integer(list, i) : i, axes, &axis))
            return false;
        if (chosen->bits >> axis & 1)
            return nf_refuse(pass, "axis %u is given twice", axis);
        chosen->bits |= 1U << axis;
        chosen->at[chosen->count++] = axis;
    }
    return true;
}

bool nf_pass_dims(struct nf_pass *pass, const struct nf_tensor *list, struct nf_dims *shape)
{
    if (list->count > NF_TENSOR_AXES)
        return nf_refuse(pass, "a tensor has up to %d axes", NF_TENSOR_AXES);
    for (shape->axes = 0; shape->axes < list->count; shape->axes++)
        shape->lengths[shape->axes] = nf_tensor_integer(list, shape->axes);
    return true;
}

/* ---- Running ---- */

bool nf_pass_make(struct nf_pass *pass, struct nf_dims shape)
{
    return nf_tensor_make(pass->out[0], pass->in[0]->type, shape, pass->error);
}

/* Widens the inputs that float32 holds exactly. Sets `any` if there was one. */
static bool widen(struct nf_pass *pass, bool *any)
{
    for (uint32_t i = 0; i < pass->layer->input_count; i++) {
        if (!pass->in[i] || pass->in[i]->type == NETFOLD_FLOAT32)
            continue;
        if (nf_element_size(pass->in[i]->type) > 2)
            return nf_refuse(pass, "it is not supported for %s",
                             nf_element_name(pass->in[i]->type));
        if (!nf_tensor_cast(&pass->widened[i], pass->in[i], NETFOLD_FLOAT32, pass->error))
            return false;
        pass->in[i] = &pass->widened[i];
        *any = true;
    }
    return true;
}

static bool run_on_floats(struct nf_pass *pass)
{
    unsigned type = pass->in[0]->type;
    bool widened = false;
    bool ok = widen(pass, &widened) && pass->layer->kind->run(pass);

    if (widened)
        nf_multiplier_flush(pass->multiplier);
    return ok && (type == NETFOLD_FLOAT32 ||
                  (nf_tensor_cast(pass->widened, pass->out[0], type, pass->error) &&
                   nf_tensor_cast(pass->out[0], pass->widened, type, pass->error)));
}

static bool check_types(struct nf_pass *pass)
{
    for (uint32_t i = 1; i < pass->layer->input_count; i++) {
        if (pass->in[i] && pass->in[i]->type != pass->in[0]->type)
            return nf_refuse(pass, "it got both %s and %s", nf_element_name(pass->in[0]->type),
                             nf_element_name(pass->in[i]->type));
    }
    return true;
}

bool nf_pass_run(struct nf_pass *pass)
{
    const struct nf_layer_kind *kind = pass->layer->kind;

    return ((!(kind->traits & NF_SAME_TYPES) || check_types(pass)) &&
            (kind->traits & NF_ON_FLOATS ? run_on_floats(pass) : kind->run(pass))) ||
           nf_fail(pass->error, pass->error->status, "%s: %s", pass->layer->label,
                   pass->error->message);
}

void nf_pass_free(struct nf_pass *pass)
{
    for (size_t i = 0; i < NF_LENGTH(pass->scratch); i++)
        nf_tensor_free(&pass->scratch[i]);
    for (size_t i = 0; i < NF_LENGTH(pass->widened); i++)
        nf_tensor_free(&pass->widened[i]);
}
