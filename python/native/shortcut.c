/* Within a host, a small collective takes less time than ten lines of Python. So the usual blocking
 * calls are made whole here. Every other call, and the rest of a slow one, is left to Python. */
#include "native.h"

#include <pthread.h>

#define FIRST_WAIT 0.1 /* In seconds. Signals are not looked at meanwhile. */
#define CALL_ARGUMENTS 5

struct shortcut {
    PyObject header;
    PyObject *parts; /* The constructor's arguments, which keep the borrowed ones below alive. */
    unsigned long long handle;
    PyObject *acquire; /* These two are the methods of the job's lock. */
    PyObject *release;
    PyObject *running;
    PyTypeObject *operation_type;
    PyObject *abort;
    PyObject *finish;
    PyObject *buffers_name;
    struct vocabulary vocabulary;
    unsigned forks; /* The count when it was made. */
};

static unsigned forks; /* A child counts one more than its parent. */

static void count_fork(void)
{
    forks++;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
}

/* Returns an operation that keeps the call's arrays alive, or NULL. */
static PyObject *new_operation(const struct shortcut *self, PyObject *array, PyObject *result)
{
    PyObject *operation = request_create(self->operation_type, self->parts, NULL);
    PyObject *buffers = operation ? PyTuple_Pack(2, array, result) : NULL;

    if (!buffers || PyObject_SetAttr(operation, self->buffers_name, buffers) != 0)
        Py_CLEAR(operation);
    Py_XDECREF(buffers);
    return operation;
}

/* Returns false, with nothing begun, unless the job is open and nothing else is using it. */
static bool launch(const struct shortcut *self, PyObject *operation, const struct arguments *call)
{
    PyObject *acquired = PyObject_CallFunctionObjArgs(self->acquire, Py_False, NULL);
    bool holds = acquired == Py_True;

    Py_XDECREF(acquired);
    if (!holds)
        return false;
    netfold_comm *comm = communicator_at(self->handle);
    bool begins =
        comm && PySet_Size(self->running) == 0 && PySet_Add(self->running, operation) == 0;
    if (begins)
        request_start((struct request *)operation, comm, 0, call);
    Py_XDECREF(PyObject_CallNoArgs(self->release));
    return begins;
}

/* A signal that came during the first wait is raised in the first line of `finish`, before that can
 * catch it. The operation must not run on, and write to arrays that the program has back. */
static void give_up(const struct shortcut *self)
{
    PyObject *kind = NULL;
    PyObject *error = NULL;
    PyObject *traceback = NULL;

    PyErr_Fetch(&kind, &error, &traceback);
    Py_XDECREF(PyObject_CallFunction(self->abort, "N", PyObject_GetAttrString(kind, "__name__")));
    PyErr_Restore(kind, error, traceback);
}

/* Returns false if it has raised an exception. */
static bool await(const struct shortcut *self, PyObject *operation, const struct python_call *made)
{
    struct request *request = (struct request *)operation;

    if (request_advance(request, FIRST_WAIT) && request->status == NETFOLD_OK)
        return PySet_Discard(self->running, operation) >= 0;
    PyObject *none = PyObject_CallFunctionObjArgs(self->finish, operation, made->collective,
                                                  made->array, made->op, NULL);
    if (!none && request->running)
        give_up(self);
    Py_XDECREF(none);
    return none != NULL;
}

static PyObject *make_call(PyObject *object, PyObject *const *arguments, Py_ssize_t count)
{
    const struct shortcut *self = (struct shortcut *)object;
    const char *name = count == CALL_ARGUMENTS ? PyUnicode_AsUTF8AndSize(arguments[0], NULL) : NULL;

    if (!name)
        return PyErr_Format(PyExc_TypeError, "it takes a name and four more arguments");
    struct python_call made = {arguments[0], arguments[1], arguments[2], arguments[3],
                               arguments[4]};
    struct arguments call = {collective_named(name)};
    PyObject *result =
        self->forks == forks ? vectors_translate(&self->vocabulary, &made, &call) : NULL;
    PyObject *operation = result ? new_operation(self, made.array, result) : NULL;

    if (!operation || !launch(self, operation, &call)) {
        PyErr_Clear();
        Py_XDECREF(result);
        result = Py_NewRef(Py_NotImplemented);
    } else if (!await(self, operation, &made)) {
        Py_CLEAR(result);
    }
    Py_XDECREF(operation);
    return result;
}

static bool set_up(struct shortcut *self, PyObject *parts)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct vocabulary *vocabulary = &self->vocabulary;

    pthread_once(&once, watch_forks);
    self->forks = forks;
    self->parts = Py_NewRef(parts);
    if (!PyArg_ParseTuple(parts, "KOOO!O!OOOOO!", &self->handle, &self->acquire, &self->release,
                          &PySet_Type, &self->running, &PyType_Type, &self->operation_type,
                          &self->abort, &self->finish, &vocabulary->array_type, &vocabulary->empty,
                          &PyDict_Type, &vocabulary->ops))
        return false;
    vocabulary->rank = netfold_comm_rank(communicator_at(self->handle));
    vocabulary->size = netfold_comm_size(communicator_at(self->handle));
    vocabulary->struct_name = PyUnicode_InternFromString("__array_struct__");
    self->buffers_name = PyUnicode_InternFromString("_buffers");
    return vocabulary->struct_name && self->buffers_name;
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    PyObject *self = PyType_GenericNew(type, arguments, keywords);

    if (self && !set_up((struct shortcut *)self, arguments))
        Py_CLEAR(self);
    return self;
}

static void destroy(PyObject *object)
{
    struct shortcut *self = (struct shortcut *)object;
    PyTypeObject *type = Py_TYPE(object);

    Py_XDECREF(self->parts);
    Py_XDECREF(self->buffers_name);
    Py_XDECREF(self->vocabulary.struct_name);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF(type);
}

static PyMethodDef methods[] = {
    {"call", (PyCFunction)(void (*)(void))make_call, METH_FASTCALL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, (void *)create},
    {Py_tp_dealloc, (void *)destroy},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec shortcut_specification = {
    .name = "netfold._native.Shortcut",
    .basicsize = sizeof(struct shortcut),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = slots,
};
