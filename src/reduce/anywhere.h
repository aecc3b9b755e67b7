/* Element types without alignment, since elements in packets and in callers' buffers may lie at any
 * address. */
#ifndef NF_REDUCE_ANYWHERE_H
#define NF_REDUCE_ANYWHERE_H

#include <stdint.h>

#define ANYWHERE __attribute__((aligned(1), may_alias))
typedef int8_t ANYWHERE i8;
typedef uint8_t ANYWHERE u8;
typedef int16_t ANYWHERE i16;
typedef uint16_t ANYWHERE u16;
typedef int32_t ANYWHERE i32;
typedef uint32_t ANYWHERE u32;
typedef int64_t ANYWHERE i64;
typedef uint64_t ANYWHERE u64;
typedef float ANYWHERE f32;
typedef double ANYWHERE f64;

#endif
