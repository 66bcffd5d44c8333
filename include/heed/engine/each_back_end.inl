// Includes the file that HEED_KERNEL_TEXT names once for each back end, in its namespace and its target region.

namespace heed::detail {
inline namespace HEED_ABI_NAMESPACE {

namespace portable {
#include HEED_KERNEL_TEXT
}

#if HEED_X86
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
#endif

#if HEED_ARM
namespace neon {
#include HEED_KERNEL_TEXT
}
#endif

}  // namespace HEED_ABI_NAMESPACE
}  // namespace heed::detail

#undef HEED_KERNEL_TEXT
