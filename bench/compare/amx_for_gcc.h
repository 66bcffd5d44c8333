// Included in the build of ggml. GCC 12 takes _tile_loadconfig to read only 8 of its 64 bytes and drops the stores to
// the rest, so on a CPU with AMX, ggml would crash in its fastest form.
#if defined(__AMX_TILE__) && !defined(__clang__)
#include <immintrin.h>
#define _tile_loadconfig(config) __asm__ volatile("ldtilecfg (%0)" : : "r"(config) : "memory")
#endif
