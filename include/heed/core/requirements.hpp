// What heed asks of the compiler and its flags. It comes before every other header, so that nothing else fails first.
#pragma once

// After an #error, compilers go on, to hundreds more. A missing file stops them.
#if __cplusplus <= 201703L && !(defined(_MSVC_LANG) && _MSVC_LANG > 201703L)
#include "heed needs C++20 or later, so compile with -std=c++20"
#endif

// Masks are made of infinities, and exp rounds by adding and subtracting a constant.
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) || defined(__ASSOCIATIVE_MATH__)
#error "heed needs IEEE arithmetic: add -fno-fast-math after -ffast-math or -Ofast in files that include it"
#elif defined(_M_FP_FAST)
#error "heed needs IEEE arithmetic: add /fp:precise after /fp:fast in files that include it"
#elif (defined(__i386__) && !defined(__SSE2_MATH__)) || (defined(_M_IX86_FP) && _M_IX86_FP < 2)
#error "heed needs IEEE arithmetic, and x87 keeps extra digits: add -msse2 -mfpmath=sse, or /arch:SSE2"
#endif
