/* What the files of netfold._native share. _native.pyi describes it from Python's side. */
#ifndef NF_PYTHON_NATIVE_H
#define NF_PYTHON_NATIVE_H

#include <Python.h>
#include <netfold/netfold.h>
#include <stdbool.h>

#define MESSAGE_SIZE 512

struct request {
    PyObject header;
    PyThread_type_lock lock;  /* Held by the one thread that waits in the library. */
    netfold_request *running; /* NULL before the start and after the end. */
    int status;               /* The outcome, or -1 while there is none. */
    char message[MESSAGE_SIZE];
};

enum collective {
    ALLREDUCE,
    REDUCE,
    REDUCE_SCATTER,
    ALLGATHER,
    BROADCAST,
    BARRIER,
};

/* The arguments of any collective. Each takes those that its function in netfold.h has. */
struct arguments {
    enum collective collective;
    unsigned long long input, output, count;
    int type, op, root;
};

/* ---- request.c ---- */

enum collective collective_named(const char *name);

/* Returns NULL once the communicator is closed. */
netfold_comm *communicator_at(unsigned long long handle);

/* `type` is Request or a subclass. The other two are ignored. */
PyObject *request_create(PyTypeObject *type, PyObject *arguments, PyObject *keywords);

/* These two release the GIL meanwhile. They return whether it has started, and has ended. */
bool request_start(struct request *request, netfold_comm *comm, uint64_t shape,
                   const struct arguments *call);
bool request_advance(struct request *request, double seconds);

/* ---- vectors.c ---- */

/* What it takes of NumPy and of the job to understand a call. */
struct vocabulary {
    PyObject *array_type;
    PyObject *empty;       /* numpy.empty() */
    PyObject *ops;         /* A dict from each built-in operator's name to its number. */
    PyObject *struct_name; /* "__array_struct__" */
    int rank;
    int size;
};

/* A call as the program made it. */
struct python_call {
    PyObject *collective, *array, *out, *op, *root;
};

/* Fills in `call`, and returns a new reference to what the call will return. For a call that needs
 * a conversion, a shape's hash or an error message, it returns NULL and raises nothing. */
PyObject *vectors_translate(const struct vocabulary *vocabulary, const struct python_call *made,
                            struct arguments *call);

/* ---- shortcut.c ---- */

extern PyType_Spec shortcut_specification;

#endif
