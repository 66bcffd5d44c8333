// Each top header starts with this, and ends with leave.inl.

#include "heed/core/requirements.hpp"

// The macros of <windows.h> would break the standard headers, and heed's.
#pragma push_macro("min")
#pragma push_macro("max")
#pragma push_macro("small")
#undef min
#undef max
#undef small

#if defined(__NVCC_DIAG_PRAGMA_SUPPORT__)  // nvcc does not know GCC's loop pragmas, but passes them on.
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1675
#endif

#if defined(_MSC_VER)  // It calls getenv, fopen and localtime deprecated.
#pragma warning(push)
#pragma warning(disable : 4996)
#endif

// GCC 12 warns about the undefined vectors inside its own AVX-512 intrinsics, which Eigen uses under such flags.
#if defined(__GNUC__) && !defined(__clang__) && defined(__AVX512F__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
