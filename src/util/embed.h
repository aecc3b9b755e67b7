#ifndef NF_UTIL_EMBED_H
#define NF_UTIL_EMBED_H

/* The assembler puts a file into the program, as the string `name`. The source that uses this needs
 * -fno-lto, and the file among its OBJECT_DEPENDS. */
#define NF_EMBED(name, path)                                                                 \
    __asm__(".pushsection .rodata\n" #name ":\n.incbin \"" path "\"\n.byte 0\n.popsection"); \
    extern const char name[] __attribute__((visibility("hidden")))

#endif
