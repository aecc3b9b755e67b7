/* A thread's floating-point mode. A program may round in another direction, trap, or flush
 * subnormals to zero, as a library built with -ffast-math does on being loaded. Folding must give
 * the same bits on any thread, so it runs in the default mode. */
#ifndef NF_BASE_FLOATS_H
#define NF_BASE_FLOATS_H

#include <stdint.h>

/* Unlike <fenv.h>, these need no libm, and cost a few cycles where the mode is the default. */
#if defined(__x86_64__)
#include <xmmintrin.h>
#define NF_FLOAT_MODE_DEFAULT 0x1f80U /* Every exception is masked. */
#define NF_FLOAT_FLAGS 0x3fU

static inline uint64_t nf_float_mode(void)
{
    return _mm_getcsr() & ~NF_FLOAT_FLAGS;
}

static inline void nf_float_mode_write(uint64_t mode)
{
    _mm_setcsr((unsigned)mode | (_mm_getcsr() & NF_FLOAT_FLAGS));
}
#elif defined(__aarch64__)
#define NF_FLOAT_MODE_DEFAULT 0U

static inline uint64_t nf_float_mode(void)
{
    uint64_t mode = 0;

    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void nf_float_mode_write(uint64_t mode)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#else
#define NF_FLOAT_MODE_DEFAULT 0U

static inline uint64_t nf_float_mode(void)
{
    return NF_FLOAT_MODE_DEFAULT;
}

static inline void nf_float_mode_write(uint64_t mode)
{
    (void)mode;
}
#endif

/* Sets the calling thread's mode, and returns the one that it had. */
static inline uint64_t nf_float_mode_swap(uint64_t mode)
{
    uint64_t before = nf_float_mode();

    if (before != mode)
        nf_float_mode_write(mode);
    return before;
}

#endif
