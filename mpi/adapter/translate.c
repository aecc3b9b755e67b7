/* MPI's datatypes and operators, as netfold's. What MPI forbids is left for MPI to refuse. */
#include "base/numbers.h"
#include "base/units.h"
#include "group.h"
#include "reduce/types.h"
#include "world.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define PLUGIN_PREFIX "netfold:"
#define HANDLE_TEXT_SIZE 16

/* MPI's groups of basic types, as far as netfold can fold them. */
enum family {
    SIGNED = 1 << 0,
    UNSIGNED = 1 << 1,
    OTHER_INTEGER = 1 << 2, /* Fortran's integers, and the multi-language ones. */
    REAL = 1 << 3,
    COMPLEX = 1 << 4,
    BOOLEAN = 1 << 5, /* This excludes Fortran's LOGICAL, whose true differs between compilers. */
    BYTE = 1 << 6,
    INTEGER = SIGNED | UNSIGNED | OTHER_INTEGER,
};

static const struct {
    MPI_Datatype type;
    enum family family;
} types[] = {
    {MPI_DOUBLE, REAL},
    {MPI_FLOAT, REAL},
    {MPI_INT, SIGNED},
    {MPI_LONG, SIGNED},
    {MPI_LONG_LONG, SIGNED},
    {MPI_SHORT, SIGNED},
    {MPI_SIGNED_CHAR, SIGNED},
    {MPI_INT8_T, SIGNED},
    {MPI_INT16_T, SIGNED},
    {MPI_INT32_T, SIGNED},
    {MPI_INT64_T, SIGNED},
    {MPI_UNSIGNED, UNSIGNED},
    {MPI_UNSIGNED_LONG, UNSIGNED},
    {MPI_UNSIGNED_LONG_LONG, UNSIGNED},
    {MPI_UNSIGNED_SHORT, UNSIGNED},
    {MPI_UNSIGNED_CHAR, UNSIGNED},
    {MPI_UINT8_T, UNSIGNED},
    {MPI_UINT16_T, UNSIGNED},
    {MPI_UINT32_T, UNSIGNED},
    {MPI_UINT64_T, UNSIGNED},
    {MPI_AINT, OTHER_INTEGER},
    {MPI_OFFSET, OTHER_INTEGER},
    {MPI_COUNT, OTHER_INTEGER},
    {MPI_C_FLOAT_COMPLEX, COMPLEX},
    {MPI_C_DOUBLE_COMPLEX, COMPLEX},
    {MPI_CXX_FLOAT_COMPLEX, COMPLEX},
    {MPI_CXX_DOUBLE_COMPLEX, COMPLEX},
    {MPI_C_BOOL, BOOLEAN},
    {MPI_CXX_BOOL, BOOLEAN},
    {MPI_BYTE, BYTE},
    {MPI_INTEGER, OTHER_INTEGER},
    {MPI_REAL, REAL},
    {MPI_DOUBLE_PRECISION, REAL},
    {MPI_COMPLEX, COMPLEX},
    {MPI_DOUBLE_COMPLEX, COMPLEX},
#ifdef MPI_INTEGER8 /* Only an MPI that was built with Fortran has these. */
    {MPI_INTEGER1, OTHER_INTEGER},
    {MPI_INTEGER2, OTHER_INTEGER},
    {MPI_INTEGER4, OTHER_INTEGER},
    {MPI_INTEGER8, OTHER_INTEGER},
    {MPI_REAL4, REAL},
    {MPI_REAL8, REAL},
    {MPI_COMPLEX8, COMPLEX},
    {MPI_COMPLEX16, COMPLEX},
#endif
};

static const struct {
    MPI_Op op;
    netfold_op fold;
    unsigned families;
} operators[] = {
    {MPI_SUM, NETFOLD_SUM, INTEGER | REAL | COMPLEX},
    {MPI_MAX, NETFOLD_MAX, INTEGER | REAL},
    {MPI_MIN, NETFOLD_MIN, INTEGER | REAL},
    {MPI_PROD, NETFOLD_PROD, INTEGER | REAL},
    {MPI_LAND, NETFOLD_LAND, SIGNED | UNSIGNED | BOOLEAN},
    {MPI_LOR, NETFOLD_LOR, SIGNED | UNSIGNED | BOOLEAN},
    {MPI_LXOR, NETFOLD_LXOR, SIGNED | UNSIGNED | BOOLEAN},
    {MPI_BAND, NETFOLD_BAND, INTEGER | BYTE},
    {MPI_BOR, NETFOLD_BOR, INTEGER | BYTE},
    {MPI_BXOR, NETFOLD_BXOR, INTEGER | BYTE},
};

/* The pairs for MPI_MINLOC and MPI_MAXLOC. */
static const struct {
    MPI_Datatype type;
    netfold_type element;
} located_types[] = {
    {MPI_FLOAT_INT, NETFOLD_FLOAT32_INT32},
    {MPI_DOUBLE_INT, NETFOLD_FLOAT64_INT32},
    {MPI_LONG_INT, NETFOLD_INT64_INT32},
    {MPI_2INT, NETFOLD_INT32_INT32},
};

static unsigned family_of(MPI_Datatype type)
{
    for (size_t i = 0; i < NF_LENGTH(types); i++) {
        if (types[i].type == type)
            return types[i].family;
    }
    return 0;
}

static bool find_element(unsigned family, uint64_t size, netfold_type *element)
{
    static const netfold_type integers[][2] = {{NETFOLD_UINT8, NETFOLD_INT8},
                                               {NETFOLD_UINT16, NETFOLD_INT16},
                                               {NETFOLD_UINT32, NETFOLD_INT32},
                                               {NETFOLD_UINT64, NETFOLD_INT64}};

    if (family == COMPLEX) {
        *element = size == 2 * sizeof(float) ? NETFOLD_COMPLEX64 : NETFOLD_COMPLEX128;
        return size == nf_type_size(*element);
    }
    if (size > sizeof(uint64_t) || __builtin_popcountll(size) != 1)
        return false;
    if (family == REAL) {
        *element = size == sizeof(float) ? NETFOLD_FLOAT32 : NETFOLD_FLOAT64;
        return size >= sizeof(float);
    }
    *element = integers[__builtin_ctzll(size)][(family & (SIGNED | OTHER_INTEGER)) != 0];
    return true;
}

/* A pair with padding goes through a copy, which a non-blocking call has no place for. */
static enum nf_route_taken translate_located(struct nf_call *call, uint64_t item_size)
{
    call->fold = call->op == MPI_MINLOC ? NETFOLD_MINLOC : NETFOLD_MAXLOC;
    for (size_t i = 0; i < NF_LENGTH(located_types); i++) {
        if (located_types[i].type != call->type)
            continue;
        call->element = located_types[i].element;
        call->padding = nf_type_size(call->element) - item_size;
        call->size += (uint64_t)call->count * call->padding;
        return call->padding > 0 && !nf_call_blocks(call) ? NF_OTHER_TYPE : NF_OFFLOADED;
    }
    return NF_OTHER_TYPE;
}

static bool is_users(MPI_Op op)
{
    for (size_t i = 0; i < NF_LENGTH(operators); i++) {
        if (operators[i].op == op)
            return false;
    }
    return op != MPI_MINLOC && op != MPI_MAXLOC && op != MPI_OP_NULL && op != MPI_REPLACE &&
           op != MPI_NO_OP;
}

static int fortran_handle(MPI_Op op)
{
#ifdef MPI_ABI_VERSION
    return PMPI_Op_toint(op);
#else
    return PMPI_Op_c2f(op);
#endif
}

static bool has_gaps(MPI_Datatype type, uint64_t item_size)
{
    MPI_Count lower[2] = {0};
    MPI_Count extent[2] = {0};

    PMPI_Type_get_extent_x(type, &lower[0], &extent[0]);
    PMPI_Type_get_true_extent_x(type, &lower[1], &extent[1]);
    return lower[0] || lower[1] || (uint64_t)extent[0] != item_size || extent[1] != extent[0];
}

/* The program's own function cannot travel. But a datatype named "netfold:OPERATOR[:TYPE]@HANDLE"
 * says that a plugin does the same as the user operator with that Fortran handle. Leaves the
 * operator's name in `name`, after the prefix. */
static enum nf_route_taken read_type_name(struct nf_call *call, char name[MPI_MAX_OBJECT_NAME])
{
    char handle[HANDLE_TEXT_SIZE];
    unsigned element = NETFOLD_CUSTOM;
    struct nf_error ignored;
    int length = 0;

    PMPI_Type_get_name(call->type, name, &length);
    if (strncmp(name, PLUGIN_PREFIX, strlen(PLUGIN_PREFIX)) != 0)
        return NF_OTHER_OPERATOR;
    char *suffix = strchr(name, '@');
    snprintf(handle, sizeof handle, "@%d", fortran_handle(call->op));
    if (!suffix || strcmp(suffix, handle) != 0)
        return NF_OTHER_OPERATOR;
    *suffix = '\0';
    char *type_name = strchr(name + strlen(PLUGIN_PREFIX), ':');
    if (type_name)
        *type_name++ = '\0';
    if (type_name &&
        !nf_parse_choice("", type_name, nf_type_name, NF_TYPE_COUNT, &element, &ignored))
        return NF_OTHER_TYPE;
    call->element = (netfold_type)element;
    return NF_OFFLOADED;
}

static enum nf_route_taken translate_custom(struct nf_call *call, uint64_t item_size)
{
    char name[MPI_MAX_OBJECT_NAME] = "";
    enum nf_route_taken taken = read_type_name(call, name);

    call->fold = NETFOLD_FIRST_PLUGIN_OP;
    if (taken != NF_OFFLOADED)
        return taken;
    if (has_gaps(call->type, item_size))
        return NF_OTHER_TYPE;
    return nf_world.has_plugins ? NF_OFFLOADED : NF_NO_PLUGIN;
}

bool nf_call_find_plugin(struct nf_call *call, const struct nf_group *group)
{
    char name[MPI_MAX_OBJECT_NAME] = "";
    MPI_Count item_size = 0;

    PMPI_Type_size_x(call->type, &item_size);
    return read_type_name(call, name) == NF_OFFLOADED &&
           netfold_comm_operator(group->netfold, name + strlen(PLUGIN_PREFIX), call->element,
                                 (size_t)item_size, &call->fold) == NETFOLD_OK;
}

/* MPI would give a freed operator's handle to the next one, which a datatype may still name. So
 * where there are plugins, a user operator lives until MPI_Finalize(). */
int nf_Op_free(MPI_Op *op)
{
    if (!nf_world.has_plugins || !op || !is_users(*op))
        return nf_real.Op_free(op);
    *op = MPI_OP_NULL;
    return MPI_SUCCESS;
}

static enum nf_route_taken translate_fold(struct nf_call *call, uint64_t item_size)
{
    unsigned family = family_of(call->type);

    for (size_t i = 0; i < NF_LENGTH(operators); i++) {
        if (operators[i].op != call->op)
            continue;
        call->fold = operators[i].fold;
        return operators[i].families & family && find_element(family, item_size, &call->element)
                   ? NF_OFFLOADED
                   : NF_OTHER_TYPE;
    }
    if (call->op == MPI_MINLOC || call->op == MPI_MAXLOC)
        return translate_located(call, item_size);
    return is_users(call->op) ? translate_custom(call, item_size) : NF_OTHER_OPERATOR;
}

/* MPIs differ in when they take one buffer for both sides. This asks by making the call among one
 * rank, where it changes nothing. Open MPI gives this error to MPI_COMM_WORLD's handler. */
static bool mpi_takes_one_buffer(const struct nf_call *call)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Errhandler handler;
    struct nf_call alone = *call;

    alone.comm = nf_world.self;
    alone.root = 0;
    alone.request = &request;
    pthread_mutex_lock(&lock);
    PMPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
    PMPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    bool taken = nf_call_by_mpi(&alone) == MPI_SUCCESS;
    nf_real.Wait(&request, MPI_STATUS_IGNORE);
    PMPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    PMPI_Errhandler_free(&handler);
    pthread_mutex_unlock(&lock);
    return taken;
}

static bool has_good_buffers(const struct nf_call *call, bool receives)
{
    if (call->size == 0)
        return true;
    if (!call->send || (receives && !call->receive))
        return false;
    return !receives || call->send != call->receive || mpi_takes_one_buffer(call);
}

static bool find_size(MPI_Count count, MPI_Datatype type, uint64_t *item_size, uint64_t *size)
{
    MPI_Count item = 0;

    if (count < 0 || type == MPI_DATATYPE_NULL || PMPI_Type_size_x(type, &item) != MPI_SUCCESS)
        return false;
    *item_size = (uint64_t)item;
    return !__builtin_mul_overflow((uint64_t)count, *item_size, size);
}

/* A copy is judged by its bytes alone, since ranks may describe them with different datatypes. */
enum nf_route_taken nf_call_translate(struct nf_call *call, const struct nf_group *group)
{
    bool receives = nf_group_receives(group, call);
    uint64_t item_size = 0;
    uint64_t sent = 0;

    if (!find_size(call->count, call->type, &item_size, &call->size) || call->root < 0 ||
        call->root >= group->size || (receives ? call->receive : call->send) == MPI_IN_PLACE ||
        (!nf_call_blocks(call) && !call->request))
        return NF_BAD_ARGUMENT;
    if (nf_call_folds(call)) {
        enum nf_route_taken taken = translate_fold(call, item_size);

        return taken != NF_OFFLOADED || has_good_buffers(call, receives) ? taken : NF_BAD_ARGUMENT;
    }
    if (nf_call_gathers(call) && call->send != MPI_IN_PLACE &&
        !(find_size(call->send_count, call->send_type, &item_size, &sent) && sent == call->size))
        return NF_BAD_ARGUMENT;
    return call->size > INT_MAX ? NF_TOO_LARGE : NF_OFFLOADED; /* MPI's packing counts in an int. */
}
