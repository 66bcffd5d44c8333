// Target regions: the functions defined between these macros may use instructions that the compiler's flags do not
// allow, and are called only once the CPU is known to have them.
//
// Inside a region:
// - include no standard or Eigen header, or its inline functions would carry the instructions to other callers;
// - pass no vector to code outside it, which works at -O2 and crashes at -O0;
// - use no vector in a lambda or an in-class friend, which can lose the target.
#pragma once

#define HEED_PRAGMA(text) _Pragma(#text)

#if defined(__clang__)
#define HEED_BEGIN_TARGET(features) \
  HEED_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define HEED_END_TARGET HEED_PRAGMA(clang attribute pop)
#elif defined(__GNUC__)
#define HEED_BEGIN_TARGET(features) HEED_PRAGMA(GCC push_options) HEED_PRAGMA(GCC target(features))
#define HEED_END_TARGET HEED_PRAGMA(GCC pop_options)
#else  // MSVC accepts any intrinsic anywhere.
#define HEED_BEGIN_TARGET(features)
#define HEED_END_TARGET
#endif

#define HEED_BEGIN_AVX2 HEED_BEGIN_TARGET("avx2,fma,f16c")
#ifdef HEED_EMULATED_AVX512
#define HEED_BEGIN_AVX512 HEED_BEGIN_AVX2
#else
#define HEED_BEGIN_AVX512 HEED_BEGIN_TARGET("avx512f,avx512dq,avx512bw,avx2,fma,f16c")
#endif
