/* Turns a call on plain NumPy arrays into the library's arguments. _arrays.py has the full rules,
 * and this must accept nothing that they would refuse or treat differently. */
#include "native.h"

#include <string.h>

/* NumPy's PyArrayInterface. The buffer protocol is not in the stable ABI of Python 3.10. */
struct array_interface {
    int two;
    int axes;
    char kind;
    int item_size;
    int flags;
    const intptr_t *shape;
    const intptr_t *strides;
    void *data;
};

#define CONTIGUOUS 0x1
#define NOT_SWAPPED 0x200
#define WRITABLE 0x400

#define NO_TYPE (-1)

struct vector {
    uintptr_t data;
    char kind;
    int item_size;
    bool is_writable;
    int axes;
    intptr_t shape[2]; /* The first two axes, or 0 for one that it lacks. */
    unsigned long long count;
};

/* Returns false for anything but an ndarray of numbers, in C's order and the machine's. */
static bool inspect(const struct vocabulary *vocabulary, PyObject *array, struct vector *vector)
{
    const int plain = CONTIGUOUS | NOT_SWAPPED;

    if ((PyObject *)Py_TYPE(array) != vocabulary->array_type)
        return false;
    PyObject *capsule = PyObject_GetAttr(array, vocabulary->struct_name);
    const struct array_interface *found = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    bool is_plain = found && (found->flags & plain) == plain && strchr("biufc", found->kind);

    if (is_plain) {
        *vector = (struct vector){(uintptr_t)found->data,  found->kind, found->item_size,
                                  found->flags & WRITABLE, found->axes, .count = 1};
        for (int axis = 0; axis < found->axes; axis++) {
            vector->count *= (unsigned long long)found->shape[axis];
            if (axis < 2)
                vector->shape[axis] = found->shape[axis];
        }
    }
    Py_XDECREF(capsule);
    return is_plain;
}

static int type_of(const struct vector *vector)
{
    static const struct {
        char kind;
        int size;
    } types[] = {
        [NETFOLD_INT8] = {'i', 1},        [NETFOLD_UINT8] = {'u', 1},
        [NETFOLD_INT16] = {'i', 2},       [NETFOLD_UINT16] = {'u', 2},
        [NETFOLD_INT32] = {'i', 4},       [NETFOLD_UINT32] = {'u', 4},
        [NETFOLD_INT64] = {'i', 8},       [NETFOLD_UINT64] = {'u', 8},
        [NETFOLD_FLOAT16] = {'f', 2},     [NETFOLD_FLOAT32] = {'f', 4},
        [NETFOLD_FLOAT64] = {'f', 8},     [NETFOLD_COMPLEX64] = {'c', 8},
        [NETFOLD_COMPLEX128] = {'c', 16},
    };

    for (int type = 0; type <= NETFOLD_COMPLEX128; type++) {
        if (types[type].kind == vector->kind && types[type].size == vector->item_size)
            return type;
    }
    return NO_TYPE;
}

static bool read_fold(const struct vocabulary *vocabulary, PyObject *op,
                      const struct vector *source, struct arguments *call)
{
    PyObject *number = PyUnicode_CheckExact(op) ? PyDict_GetItem(vocabulary->ops, op) : NULL;

    call->type = type_of(source);
    call->op = number ? (int)PyLong_AsLong(number) : 0;
    return number && call->op < NETFOLD_MINLOC && call->type != NO_TYPE;
}

static bool read_root(const struct vocabulary *vocabulary, PyObject *root, struct arguments *call)
{
    long number = PyLong_CheckExact(root) ? PyLong_AsLong(root) : -1;

    call->root = (int)number;
    return number >= 0 && number < vocabulary->size;
}

static PyObject *allocate(const struct vocabulary *vocabulary, PyObject *like,
                          const struct vector *wanted)
{
    return PyObject_CallFunction(vocabulary->empty, "NN",
                                 Py_BuildValue(wanted->axes == 1 ? "(n)" : "(nn)",
                                               (Py_ssize_t)wanted->shape[0],
                                               (Py_ssize_t)wanted->shape[1]),
                                 PyObject_GetAttrString(like, "dtype"));
}

/* Returns the array for a result like `wanted`, which has one or two axes. */
static PyObject *find_output(const struct vocabulary *vocabulary, const struct python_call *made,
                             const struct vector *source, const struct vector *wanted,
                             struct arguments *call)
{
    PyObject *out =
        made->out == Py_None ? allocate(vocabulary, made->array, wanted) : Py_NewRef(made->out);
    struct vector found = *source;

    if (!out || (out != made->array && !inspect(vocabulary, out, &found)) || !found.is_writable ||
        found.kind != wanted->kind || found.item_size != wanted->item_size ||
        found.axes != wanted->axes || memcmp(found.shape, wanted->shape, sizeof found.shape) != 0)
        Py_CLEAR(out);
    call->output = found.data;
    return out;
}

static PyObject *translate_fold(const struct vocabulary *vocabulary, const struct python_call *made,
                                const struct vector *source, struct arguments *call)
{
    bool scatters = call->collective == REDUCE_SCATTER;
    struct vector wanted = {.kind = source->kind, source->item_size, .axes = 1};

    if (!read_fold(vocabulary, made->op, source, call) || source->axes != 1 + scatters ||
        (scatters && source->shape[0] != vocabulary->size))
        return NULL;
    wanted.shape[0] = source->shape[scatters];
    call->count = (unsigned long long)wanted.shape[0];
    if (call->collective == REDUCE && call->root != vocabulary->rank)
        return Py_NewRef(Py_None);
    return find_output(vocabulary, made, source, &wanted, call);
}

static PyObject *translate_copy(const struct vocabulary *vocabulary, const struct python_call *made,
                                const struct vector *source, struct arguments *call)
{
    struct vector stacked = {
        .kind = source->kind, source->item_size, .axes = 2, {vocabulary->size, source->shape[0]}};

    call->count = source->count * (unsigned long long)source->item_size;
    if (call->collective == BROADCAST)
        return source->is_writable || call->root == vocabulary->rank ? Py_NewRef(made->array)
                                                                     : NULL;
    return source->axes == 1 ? find_output(vocabulary, made, source, &stacked, call) : NULL;
}

PyObject *vectors_translate(const struct vocabulary *vocabulary, const struct python_call *made,
                            struct arguments *call)
{
    struct vector source;
    PyObject *result = NULL;

    if (call->collective == BARRIER)
        return Py_NewRef(Py_None);
    if (inspect(vocabulary, made->array, &source) && read_root(vocabulary, made->root, call)) {
        bool copies = call->collective == ALLGATHER || call->collective == BROADCAST;

        call->input = source.data;
        result = (copies ? translate_copy : translate_fold)(vocabulary, made, &source, call);
    }
    if (!result)
        PyErr_Clear();
    return result;
}
