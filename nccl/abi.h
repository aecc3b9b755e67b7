/* NCCL's binary interface for plugins, which it does not install. Only the layouts and the exported
 * names matter, so the rest is named as in netfold. */
#ifndef NF_NCCL_ABI_H
#define NF_NCCL_ABI_H

#include <stddef.h>
#include <stdint.h>

#define NCCL_HANDLE_SIZE 128
#define NCCL_COLLNET_HANDLE_SIZE 120 /* Older releases pass no more of it on. */
#define NCCL_REQUESTS_MAX 32         /* Outstanding on one connection of the net. */
#define NCCL_HOST_MEMORY 1           /* A kind of pointer. */

typedef enum nccl_result {
    NCCL_SUCCESS = 0,
    NCCL_SYSTEM_ERROR = 2,
    NCCL_INTERNAL_ERROR = 3,
    NCCL_INVALID_ARGUMENT = 4,
    NCCL_INVALID_USAGE = 5,
    NCCL_REMOTE_ERROR = 6,
} nccl_result;

enum nccl_type {
    NCCL_INT8,
    NCCL_UINT8,
    NCCL_INT32,
    NCCL_UINT32,
    NCCL_INT64,
    NCCL_UINT64,
    NCCL_FLOAT16,
    NCCL_FLOAT32,
    NCCL_FLOAT64,
    NCCL_BFLOAT16, /* Types of 8-bit floats follow. */
};

enum nccl_op {
    NCCL_SUM,
    NCCL_PROD,
    NCCL_MAX,
    NCCL_MIN,
    NCCL_AVG,
};

/* ---- The log ---- */

enum {
    NCCL_LOG_WARN = 2,
    NCCL_LOG_INFO = 3,
};

#define NCCL_SUBSYSTEM_INIT 0x1UL
#define NCCL_SUBSYSTEM_NET 0x10UL
#define NCCL_SUBSYSTEM_ALL (~0UL)

typedef void (*nccl_logger)(int level, unsigned long subsystems, const char *file, int line,
                            const char *format, ...);

/* ---- Version 8, which NCCL loads from 2.20 on ---- */

struct nccl_properties_v8 {
    const char *name;
    const char *pci_path;
    uint64_t guid;
    int pointer_kinds;
    int registration_is_global;
    int speed; /* In Mbit/s. */
    int port;
    float latency; /* In microseconds, or 0. */
    int connections_max;
    int grouped_receives_max;
    int device_type; /* 0 has the host drive the network. */
    int device_version;
};

struct nccl_net_v8 {
    const char *name;
    nccl_result (*init)(nccl_logger logger);
    nccl_result (*devices)(int *count);
    nccl_result (*get_properties)(int device, struct nccl_properties_v8 *properties);
    nccl_result (*listen)(int device, void *handle, void **listener);
    nccl_result (*connect)(int device, void *handle, void **sender, void **offload);
    nccl_result (*accept)(void *listener, void **receiver, void **offload);
    nccl_result (*reg_mr)(void *connection, void *data, size_t size, int kind, void **region);
    void (*reg_mr_dma_buf)(void);
    nccl_result (*dereg_mr)(void *connection, void *region);
    nccl_result (*isend)(void *sender, void *data, int size, int tag, void *region, void **request);
    nccl_result (*irecv)(void *receiver, int count, void **data, int *sizes, int *tags,
                         void **regions, void **request);
    nccl_result (*iflush)(void *receiver, int count, void **data, int *sizes, void **regions,
                          void **request);
    nccl_result (*test)(void *request, int *done, int *sizes);
    nccl_result (*close_send)(void *sender);
    nccl_result (*close_recv)(void *receiver);
    nccl_result (*close_listen)(void *listener);
    void (*get_device_mr)(void);
    void (*irecv_consumed)(void);
};

struct nccl_part_v8 {
    void *region;
    void *address;
    uint32_t size;
};

struct nccl_collnet_v8 {
    const char *name;
    nccl_result (*init)(nccl_logger logger);
    nccl_result (*devices)(int *count);
    nccl_result (*get_properties)(int device, struct nccl_properties_v8 *properties);
    nccl_result (*listen)(int device, void *handle, void **listener);
    nccl_result (*connect)(void *handles[], int size, int rank, void *listener, void **group);
    nccl_result (*reduce_support)(enum nccl_type type, enum nccl_op op, int *supported);
    nccl_result (*reg_mr)(void *group, void *data, size_t size, int kind, void **region);
    void (*reg_mr_dma_buf)(void);
    nccl_result (*dereg_mr)(void *group, void *region);
    nccl_result (*iallreduce)(void *group, void *input, void *output, int count,
                              enum nccl_type type, enum nccl_op op, void *input_region,
                              void *output_region, void **request);
    nccl_result (*iallgather)(void *group, void *input, int part_count, struct nccl_part_v8 *parts,
                              size_t rank_size, size_t offset, size_t size, void *input_region,
                              void **request);
    nccl_result (*ireducescatter)(void *group, int part_count, struct nccl_part_v8 *parts,
                                  void *output, size_t rank_size, size_t offset, size_t size,
                                  enum nccl_type type, enum nccl_op op, void *output_region,
                                  void **request);
    nccl_result (*iflush)(void *group, void *data, int size, void *region, void **request);
    nccl_result (*test)(void *request, int *done, int *size);
    nccl_result (*close_coll)(void *group);
    nccl_result (*close_listen)(void *listener);
};

/* ---- Version 11, from 2.28 on. It adds a context for each communicator, and wider sizes ---- */

struct nccl_properties_v11 {
    const char *name;
    const char *pci_path;
    uint64_t guid;
    int pointer_kinds;
    int registration_is_global;
    int forces_flush;
    int speed;
    int port;
    float latency;
    int connections_max;
    int grouped_receives_max;
    int device_type;
    int device_version;
    struct {
        int count;
        int devices[4];
    } physical; /* The devices that this one is made of. */
    size_t message_size_max;
    size_t collective_size_max;
    int grouped_requests_max;
};

struct nccl_net_v11 {
    const char *name;
    nccl_result (*init)(void **context, uint64_t communicator, void *config, nccl_logger logger,
                        void (*profiler)(void));
    nccl_result (*devices)(int *count);
    nccl_result (*get_properties)(int device, struct nccl_properties_v11 *properties);
    nccl_result (*listen)(void *context, int device, void *handle, void **listener);
    nccl_result (*connect)(void *context, int device, void *handle, void **sender, void **offload);
    nccl_result (*accept)(void *listener, void **receiver, void **offload);
    nccl_result (*reg_mr)(void *connection, void *data, size_t size, int kind, void **region);
    void (*reg_mr_dma_buf)(void);
    nccl_result (*dereg_mr)(void *connection, void *region);
    nccl_result (*isend)(void *sender, void *data, size_t size, int tag, void *region,
                         void *profile, void **request);
    nccl_result (*irecv)(void *receiver, int count, void **data, size_t *sizes, int *tags,
                         void **regions, void **profiles, void **request);
    nccl_result (*iflush)(void *receiver, int count, void **data, int *sizes, void **regions,
                          void **request);
    nccl_result (*test)(void *request, int *done, int *sizes);
    nccl_result (*close_send)(void *sender);
    nccl_result (*close_recv)(void *receiver);
    nccl_result (*close_listen)(void *listener);
    void (*get_device_mr)(void);
    void (*irecv_consumed)(void);
    void (*make_virtual_device)(void);
    nccl_result (*finalize)(void *context);
    nccl_result (*set_attributes)(void *context, void *attributes);
};

struct nccl_part_v11 {
    void *region;
    void *address;
    size_t size;
};

struct nccl_collnet_v11 {
    const char *name;
    nccl_result (*init)(void **context, uint64_t communicator, nccl_logger logger);
    nccl_result (*devices)(int *count);
    nccl_result (*get_properties)(int device, struct nccl_properties_v11 *properties);
    nccl_result (*listen)(void *context, int device, void *handle, void **listener);
    nccl_result (*connect)(void *handles[], int size, int rank, void *listener, void **group);
    nccl_result (*reduce_support)(enum nccl_type type, enum nccl_op op, int *supported);
    nccl_result (*reg_mr)(void *group, void *data, size_t size, int kind, void **region);
    void (*reg_mr_dma_buf)(void);
    nccl_result (*dereg_mr)(void *group, void *region);
    nccl_result (*iallreduce)(void *group, void *input, void *output, size_t count,
                              enum nccl_type type, enum nccl_op op, void *input_region,
                              void *output_region, void **request);
    nccl_result (*iallgather)(void *group, void *input, int part_count, struct nccl_part_v11 *parts,
                              size_t rank_size, size_t offset, size_t size, void *input_region,
                              void **request);
    nccl_result (*ireducescatter)(void *group, int part_count, struct nccl_part_v11 *parts,
                                  void *output, size_t rank_size, size_t offset, size_t size,
                                  enum nccl_type type, enum nccl_op op, void *output_region,
                                  void **request);
    nccl_result (*iflush)(void *group, void *data, int size, void *region, void **request);
    nccl_result (*test)(void *request, int *done, int *size);
    nccl_result (*close_coll)(void *group);
    nccl_result (*close_listen)(void *listener);
    void (*make_virtual_device)(void);
    nccl_result (*finalize)(void *context);
};

/* ---- The tuner ---- */

#define NCCL_ALLREDUCE 4 /* Among the collectives. */
#define NCCL_SIMPLE 2    /* Among the protocols. CollNet has no other. */

enum nccl_algorithm {
    NCCL_TREE,
    NCCL_RING,
    NCCL_COLLNET_DIRECT,
    NCCL_COLLNET_CHAIN,
    NCCL_NVLS, /* Between hosts, it uses CollNet too. */
};

/* For NCCL 2.21. It names the algorithm and the protocol, or leaves them as they are. */
struct nccl_tuner_v2 {
    const char *name;
    nccl_result (*init)(size_t ranks, size_t hosts, nccl_logger logger, void **context);
    nccl_result (*get_coll_info)(void *context, int collective, size_t size, int has_collnet,
                                 int has_nvls, int batched, int *algorithm, int *protocol,
                                 int *channels);
    nccl_result (*destroy)(void *context);
};

/* From 2.22 on. `costs` has a row of protocols for each algorithm, and the least cost wins. One
 * that is unavailable is negative. */
struct nccl_tuner_v3 {
    const char *name;
    nccl_result (*init)(size_t ranks, size_t hosts, nccl_logger logger, void **context);
    nccl_result (*get_coll_info)(void *context, int collective, size_t size, int batched,
                                 float *costs, int algorithms, int protocols, int *channels);
    nccl_result (*destroy)(void *context);
};

extern const struct nccl_net_v8 ncclNetPlugin_v8;
extern const struct nccl_net_v11 ncclNetPlugin_v11;
extern const struct nccl_collnet_v8 ncclCollNetPlugin_v8;
extern const struct nccl_collnet_v11 ncclCollNetPlugin_v11;
extern const struct nccl_tuner_v2 ncclTunerPlugin_v2;
extern const struct nccl_tuner_v3 ncclTunerPlugin_v3;

#endif
