// Includes the file that HEED_KERNEL_TEXT names once for each back end, in its namespace and its target region.
// HEED_HAS_INT16_DOT tells it whether the back end can multiply pairs of 16-bit integers, and HEED_HAS_QUADS the same
// of fours of bytes.

namespace heed::detail {
inline namespace HEED_ABI_NAMESPACE {

#define HEED_HAS_INT16_DOT 0
#define HEED_HAS_QUADS 0
namespace portable {
#include HEED_KERNEL_TEXT
}
#undef HEED_HAS_QUADS

#define HEED_HAS_QUADS 1
#if HEED_ARM
namespace neon {
#include HEED_KERNEL_TEXT
}
#endif
#undef HEED_HAS_INT16_DOT

#if HEED_X86
#define HEED_HAS_INT16_DOT 1
HEED_BEGIN_AVX2
namespace avx2 {
#include HEED_KERNEL_TEXT
}
HEED_END_TARGET

HEED_BEGIN_AVX512
namespace avx512 {
#include HEED_KERNEL_TEXT
}
HEED_END_TARGET
#undef HEED_HAS_INT16_DOT
#endif
#undef HEED_HAS_QUADS

}  // namespace HEED_ABI_NAMESPACE
}  // namespace heed::detail

#undef HEED_KERNEL_TEXT
