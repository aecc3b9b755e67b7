/* netfold._native: starts the library's operations and waits for them, without the GIL.
 *
 * A signal handler can raise between any two lines of Python. So a Request exists before its
 * operation starts, and holds the outcome from the moment that the library frees its own request.
 */
#include "native.h"

#include <stdio.h>
#include <string.h>
#include <structmember.h>

#define SECONDS_MAX 1e6 /* A longer wait for the lock has no limit. */

static void *pointer(unsigned long long address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* It is read only now, since a signal handler may have closed the communicator a moment ago. */
netfold_comm *communicator_at(unsigned long long handle)
{
    return *(netfold_comm **)pointer(handle);
}

/* On the thread whose call into the library gave the status. */
static void end(struct request *request, netfold_status status)
{
    if (status != NETFOLD_OK)
        snprintf(request->message, sizeof request->message, "%s", netfold_last_error());
    request->running = NULL;
    request->status = (int)status;
}

static netfold_status start_collective(netfold_comm *comm, const struct arguments *call,
                                       netfold_request **request)
{
    void *input = pointer(call->input);
    void *output = pointer(call->output);
    netfold_type type = (netfold_type)call->type;
    netfold_op op = (netfold_op)call->op;

    switch (call->collective) {
    case ALLREDUCE:
        return netfold_iallreduce(comm, input, output, call->count, type, op, request);
    case REDUCE:
        return netfold_ireduce(comm, input, output, call->count, type, op, call->root, request);
    case REDUCE_SCATTER:
        return netfold_ireduce_scatter(comm, input, output, call->count, type, op, request);
    case ALLGATHER:
        return netfold_iallgather(comm, input, output, call->count, request);
    case BROADCAST:
        return netfold_ibroadcast(comm, output ? output : input, call->count, call->root, request);
    default:
        return netfold_ibarrier(comm, request);
    }
}

enum collective collective_named(const char *name)
{
    static const char *const names[] = {"allreduce", "reduce", "reduce_scatter", "allgather",
                                        "broadcast"};
    enum collective collective = ALLREDUCE;

    while (collective < BARRIER && strcmp(name, names[collective]) != 0)
        collective++;
    return collective;
}

/* Releases the GIL until finish_start(). */
static PyThreadState *prepare_start(struct request *request, netfold_comm *comm, uint64_t shape)
{
    PyThreadState *thread = PyEval_SaveThread();

    PyThread_acquire_lock(request->lock, WAIT_LOCK);
    if (shape != 0)
        netfold_comm_set_shape(comm, shape);
    return thread;
}

static bool finish_start(struct request *request, PyThreadState *thread, netfold_status status)
{
    if (status != NETFOLD_OK)
        end(request, status);
    PyThread_release_lock(request->lock);
    PyEval_RestoreThread(thread);
    return status == NETFOLD_OK;
}

bool request_start(struct request *request, netfold_comm *comm, uint64_t shape,
                   const struct arguments *call)
{
    PyThreadState *thread = prepare_start(request, comm, shape);

    return finish_start(request, thread, start_collective(comm, call, &request->running));
}

static PyObject *start(PyObject *self, PyObject *tuple)
{
    struct request *request = (struct request *)self;
    unsigned long long handle = 0;
    unsigned long long shape = 0;
    const char *name = NULL;
    struct arguments call = {0};

    if (!PyArg_ParseTuple(tuple, "KKs|KKKiii", &handle, &shape, &name, &call.input, &call.output,
                          &call.count, &call.type, &call.op, &call.root))
        return NULL;
    call.collective = collective_named(name);
    return PyBool_FromLong(request_start(request, communicator_at(handle), shape, &call));
}

static PyObject *start_sparse(PyObject *self, PyObject *tuple)
{
    struct request *request = (struct request *)self;
    unsigned long long handle = 0;
    unsigned long long shape = 0;
    unsigned long long indices = 0;
    unsigned long long length = 0;
    unsigned long long width = 0;
    struct arguments call = {0};

    if (!PyArg_ParseTuple(tuple, "KKKKKKKiiK", &handle, &shape, &indices, &call.input, &call.count,
                          &length, &width, &call.type, &call.op, &call.output))
        return NULL;
    netfold_comm *comm = communicator_at(handle);
    PyThreadState *thread = prepare_start(request, comm, shape);
    netfold_status status = netfold_isparse_allreduce(
        comm, pointer(indices), pointer(call.input), call.count, length, width,
        (netfold_type)call.type, (netfold_op)call.op, pointer(call.output), &request->running);
    return PyBool_FromLong(finish_start(request, thread, status));
}

/* Without the GIL. If another thread is in the library, this one waits for that thread instead. */
static bool await_end(struct request *request, double seconds)
{
    PY_TIMEOUT_T microseconds = seconds > SECONDS_MAX ? -1 : (PY_TIMEOUT_T)(seconds * 1e6);
    int done = 0;

    if (!PyThread_acquire_lock(request->lock, NOWAIT_LOCK) && /* That reads no clock. */
        PyThread_acquire_lock_timed(request->lock, microseconds, 0) != PY_LOCK_ACQUIRED)
        return false;
    if (request->running) {
        netfold_status status = netfold_wait_for(request->running, seconds, &done);

        if (done || status != NETFOLD_OK)
            end(request, status);
    }
    bool ended = !request->running;
    PyThread_release_lock(request->lock);
    return ended;
}

bool request_advance(struct request *request, double seconds)
{
    PyThreadState *thread = PyEval_SaveThread();
    bool ended = await_end(request, seconds);

    PyEval_RestoreThread(thread);
    return ended;
}

static PyObject *advance(PyObject *self, PyObject *time)
{
    double seconds = PyFloat_AsDouble(time);

    if (PyErr_Occurred())
        return NULL;
    return PyBool_FromLong(request_advance((struct request *)self, seconds > 0 ? seconds : 0));
}

static PyObject *get_message(PyObject *self, void *unused)
{
    (void)unused;
    return PyBytes_FromString(((struct request *)self)->message);
}

PyObject *request_create(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    PyObject *self = PyType_GenericNew(type, arguments, keywords);
    struct request *request = (struct request *)self;

    if (!self)
        return NULL;
    request->status = -1;
    request->lock = PyThread_allocate_lock();
    if (request->lock)
        return self;
    Py_DECREF(self);
    return PyErr_NoMemory();
}

static void destroy(PyObject *self)
{
    struct request *request = (struct request *)self;
    PyTypeObject *type = Py_TYPE(self);

    if (request->lock)
        PyThread_free_lock(request->lock);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

/* _native.pyi documents these. */
static PyMethodDef methods[] = {
    {"start", start, METH_VARARGS},
    {"start_sparse", start_sparse, METH_VARARGS},
    {"advance", advance, METH_O},
    {0},
};
static PyMemberDef members[] = {{"status", T_INT, offsetof(struct request, status), READONLY}, {0}};
static PyGetSetDef properties[] = {{"message", get_message}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, (void *)request_create},
    {Py_tp_dealloc, (void *)destroy},
    {Py_tp_methods, methods},
    {Py_tp_members, members},
    {Py_tp_getset, properties},
    {0},
};

static PyType_Spec specification = {
    .name = "netfold._native.Request",
    .basicsize = sizeof(struct request),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots = slots,
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "netfold._native", .m_size = -1};

static bool add_type(PyObject *module, const char *name, PyType_Spec *spec)
{
    PyObject *type = PyType_FromSpec(spec);
    bool added = type && PyModule_AddObjectRef(module, name, type) == 0;

    Py_XDECREF(type);
    return added;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);

    if (module && !(add_type(module, "Request", &specification) &&
                    add_type(module, "Shortcut", &shortcut_specification)))
        Py_CLEAR(module);
    return module;
}
