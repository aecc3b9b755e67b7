/* The few entries of ONNX Runtime's C API that netfold calls. Its wheel has no header. The API is a
 * table of functions that only ever grows at its end, so an entry's index never changes. */
#ifndef NF_INFERENCE_RUNNER_ONNXRUNTIME_ABI_H
#define NF_INFERENCE_RUNNER_ONNXRUNTIME_ABI_H

#include <stddef.h>
#include <stdint.h>

#define NF_ORT_VERSION 16 /* That of release 1.16. */
#define NF_ORT_LOG_FATAL 4

enum nf_ort_kind {
    NF_ORT_TENSOR = 1,
    NF_ORT_SEQUENCE = 2,
    NF_ORT_MAP = 3
};

/* What OrtGetApiBase() points to. */
struct nf_ort_base {
    void *const *(*table)(uint32_t version); /* It gives NULL for a version that is too new. */
    const char *(*release)(void);
};

/* All of ONNX Runtime's objects are opaque. Most entries return one for an error, or else NULL. */
typedef struct nf_ort_object *nf_ort;

#define NF_ORT_ENTRIES(X)                                                                        \
    X(2, const char *, GetErrorMessage, nf_ort status)                                           \
    X(3, nf_ort, CreateEnv, int level, const char *name, nf_ort *environment)                    \
    X(6, nf_ort, DisableTelemetryEvents, nf_ort environment)                                     \
    X(8, nf_ort, CreateSessionFromArray, nf_ort environment, const void *model, size_t size,     \
      nf_ort options, nf_ort *session)                                                           \
    X(9, nf_ort, Run, nf_ort session, nf_ort options, char *const *input_names,                  \
      const nf_ort *inputs, size_t input_count, char *const *output_names, size_t output_count,  \
      nf_ort *outputs)                                                                           \
    X(10, nf_ort, CreateSessionOptions, nf_ort *options)                                         \
    X(24, nf_ort, SetIntraOpNumThreads, nf_ort options, int threads)                             \
    X(30, nf_ort, SessionGetInputCount, nf_ort session, size_t *count)                           \
    X(31, nf_ort, SessionGetOutputCount, nf_ort session, size_t *count)                          \
    X(33, nf_ort, SessionGetInputTypeInfo, nf_ort session, size_t index, nf_ort *type)           \
    X(36, nf_ort, SessionGetInputName, nf_ort session, size_t index, nf_ort allocator,           \
      char **name)                                                                               \
    X(37, nf_ort, SessionGetOutputName, nf_ort session, size_t index, nf_ort allocator,          \
      char **name)                                                                               \
    X(48, nf_ort, CreateTensorAsOrtValue, nf_ort allocator, const uint64_t *shape, size_t axes,  \
      int element, nf_ort *value)                                                                \
    X(49, nf_ort, CreateTensorWithDataAsOrtValue, nf_ort memory, const void *data, size_t size,  \
      const uint64_t *shape, size_t axes, int element, nf_ort *value)                            \
    X(51, nf_ort, GetTensorMutableData, nf_ort value, const void **data)                         \
    X(52, nf_ort, FillStringTensor, nf_ort value, const char *const *strings, size_t count)      \
    X(53, nf_ort, GetStringTensorDataLength, nf_ort value, size_t *size)                         \
    X(54, nf_ort, GetStringTensorContent, nf_ort value, void *text, size_t size, size_t *starts, \
      size_t count)                                                                              \
    X(55, nf_ort, CastTypeInfoToTensorInfo, nf_ort type, nf_ort *layout)                         \
    X(56, nf_ort, GetOnnxTypeFromTypeInfo, nf_ort type, int *kind)                               \
    X(60, nf_ort, GetTensorElementType, nf_ort layout, int *element)                             \
    X(61, nf_ort, GetDimensionsCount, nf_ort layout, size_t *axes)                               \
    X(62, nf_ort, GetDimensions, nf_ort layout, int64_t *shape, size_t axes)                     \
    X(65, nf_ort, GetTensorTypeAndShape, nf_ort value, nf_ort *layout)                           \
    X(67, nf_ort, GetValueType, nf_ort value, int *kind)                                         \
    X(69, nf_ort, CreateCpuMemoryInfo, int allocator_kind, int memory_kind, nf_ort *memory)      \
    X(78, nf_ort, GetAllocatorWithDefaultOptions, nf_ort *allocator)                             \
    X(80, nf_ort, GetValue, nf_ort value, int index, nf_ort allocator, nf_ort *part)             \
    X(81, nf_ort, GetValueCount, nf_ort value, size_t *count)                                    \
    X(82, nf_ort, CreateValue, const nf_ort *parts, size_t count, int kind, nf_ort *value)       \
    X(93, void, ReleaseStatus, nf_ort status)                                                    \
    X(96, void, ReleaseValue, nf_ort value)                                                      \
    X(99, void, ReleaseTensorTypeAndShapeInfo, nf_ort layout)                                    \
    X(103, nf_ort, CastTypeInfoToMapTypeInfo, nf_ort type, nf_ort *map)                          \
    X(106, nf_ort, GetMapValueType, nf_ort map, nf_ort *type)                                    \
    X(130, nf_ort, AddSessionConfigEntry, nf_ort options, const char *key, const char *value)

struct nf_ort_api {
#define X(index, result, name, ...) result (*name)(__VA_ARGS__);
    NF_ORT_ENTRIES(X)
#undef X
};

#endif
