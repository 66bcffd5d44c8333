// Which instruction set a call runs on.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "heed/core/context.hpp"

#if defined(_MSC_VER) && defined(__clang__) && __clang_major__ < 19
#define HEED_X86 0  // Its headers declare only the intrinsics that /arch turns on.
#elif defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define HEED_X86 1
#if defined(_MSC_VER)
#include <intrin.h>
#else
#include <cpuid.h>
#endif
#if defined(__APPLE__)
#include <sys/sysctl.h>

#include <cstdio>
#endif
#else
#define HEED_X86 0
#endif

#if HEED_X86 && (defined(__GNUC__) || defined(__clang__)) && !defined(HEED_EMULATED_AVX512)
#define HEED_X86_ASSEMBLY 1
#else
#define HEED_X86_ASSEMBLY 0
#endif

#if defined(__aarch64__) && defined(__AARCH64EL__)
#define HEED_ARM 1
#if defined(__linux__)
#include <sys/auxv.h>
#endif
#else
#define HEED_ARM 0
#endif

// Inline functions are shared between files at link time. Kernels built with -march=native must not stand in for those
// of a file built without it, so each level of flags has its own namespace.
#if defined(HEED_SEPARATE_KERNELS)  // There is only one copy.
#define HEED_ABI_NAMESPACE separate
#elif defined(__AVX512F__)
#define HEED_ABI_NAMESPACE flags_avx512
#elif defined(__AVX2__)
#define HEED_ABI_NAMESPACE flags_avx2
#elif defined(__AVX__)
#define HEED_ABI_NAMESPACE flags_avx
#else
#define HEED_ABI_NAMESPACE flags_plain
#endif

namespace heed {
namespace detail {

/// Slowest first. A CPU that runs one runs those of its family before it.
enum class Isa : std::uint8_t { portable, neon, avx2, avx512 };
inline constexpr std::array<std::string_view, 4> isa_names{"portable", "neon", "avx2", "avx512"};

#if HEED_X86
/// EAX, EBX, ECX and EDX of a CPUID leaf.
inline std::array<unsigned, 4> cpuid(unsigned leaf, unsigned subleaf = 0) {
  std::array<unsigned, 4> r{};
#if defined(_MSC_VER)
  __cpuidex(reinterpret_cast<int*>(r.data()), static_cast<int>(leaf), static_cast<int>(subleaf));
#else
  __cpuid_count(leaf, subleaf, r[0], r[1], r[2], r[3]);
#endif
  return r;
}

/// Which registers the operating system saves when it switches threads.
inline unsigned saved_registers() {
#if defined(_MSC_VER) && !defined(__clang__)
  return static_cast<unsigned>(_xgetbv(0));
#else
  unsigned low = 0;
  __asm__ volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
#endif
}

/// macOS saves AVX-512's registers only for a thread that has used them, so it must be asked. Before Darwin 21.3, a
/// signal could corrupt the mask registers (Go's issue 49233).
inline bool saves_avx512() {
#if defined(__APPLE__)
  const auto ask = [](const char* name, void* answer, std::size_t size) {
    return sysctlbyname(name, answer, &size, nullptr, 0) == 0;
  };
  int enabled = 0;
  int version[2] = {};
  char release[64] = {};
  return ask("hw.optional.avx512f", &enabled, sizeof enabled) && enabled != 0 &&
         ask("kern.osrelease", release, sizeof release - 1) &&
         std::sscanf(release, "%d.%d", version, version + 1) == 2 &&
         (version[0] > 21 || (version[0] == 21 && version[1] >= 3));
#else
  return (saved_registers() & 0xE6) == 0xE6;
#endif
}

inline Isa detect_isa() {
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  constexpr unsigned fma_osxsave_avx_f16c = 1U << 12 | 1U << 27 | 1U << 28 | 1U << 29;
  if (cpuid(0)[0] < 7 || !has(cpuid(1)[2], fma_osxsave_avx_f16c)) return Isa::portable;
  if (!has(saved_registers(), 0x06) || !has(cpuid(7)[1], 1U << 5)) return Isa::portable;
#ifdef HEED_EMULATED_AVX512
  return Isa::avx512;
#else
  constexpr unsigned avx512_f_dq_bw = 1U << 16 | 1U << 17 | 1U << 30;
  return saves_avx512() && has(cpuid(7)[1], avx512_f_dq_bw) ? Isa::avx512 : Isa::avx2;
#endif
}

/// VNNI comes in one form for AVX-512's registers and in another for AVX2's, and a CPU may have either or both.
inline bool detect_dot_product([[maybe_unused]] Isa isa) {
#ifdef HEED_EMULATED_AVX512
  return true;
#else
  if (isa == Isa::avx512) return (cpuid(7)[2] & 1U << 11) != 0;
  return cpuid(7)[0] >= 1 && (cpuid(7, 1)[0] & 1U << 4) != 0;
#endif
}

/// 19h for Zen 3 and 4, 1Ah for Zen 5, and 0 for another maker's CPU.
inline unsigned detect_amd_family() {
  constexpr unsigned authentic_amd = 0x68747541;  // "Auth"
  return cpuid(0)[1] == authentic_amd ? (cpuid(1)[0] >> 8 & 15) + (cpuid(1)[0] >> 20 & 255) : 0;
}
#else
inline unsigned detect_amd_family() { return 0; }

inline Isa detect_isa() { return HEED_ARM ? Isa::neon : Isa::portable; }

inline bool detect_dot_product(Isa) {
#if HEED_ARM && defined(__ARM_FEATURE_DOTPROD)
  return true;
#elif HEED_ARM && defined(__linux__)
  return (getauxval(AT_HWCAP) & 1U << 20) != 0;  // HWCAP_ASIMDDP
#else
  return false;
#endif
}
#endif

/// Whether the CPU has two vector adders beside its two multipliers.
inline bool detect_spare_adders() { return detect_amd_family() >= 0x19; }

/// Whether memory comes fastest if it is prefetched in order, as on Zen 5, and not as several interleaved streams.
inline bool prefers_one_stream() {
  static const bool prefers = detect_amd_family() >= 0x1A;
  return prefers;
}

inline bool is_supported(Isa isa) {
  static const Isa best = detect_isa();
  return isa == Isa::neon ? best == Isa::neon : isa <= best;
}

}  // namespace detail

/// The names of the back ends that this CPU can run, slowest first.
///
/// Use: for (const auto& name : heed::supported_isas()) std::cout << name;
inline std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (std::size_t i = 0; i < detail::isa_names.size(); ++i) {
    if (detail::is_supported(static_cast<detail::Isa>(i))) names.emplace_back(detail::isa_names[i]);
  }
  return names;
}

namespace detail {

[[noreturn]] HEED_COLD inline void refuse_isa(const char* function, std::string_view wanted) {
  std::string names(isa_names[0]);
  for (std::size_t i = 1; i < isa_names.size(); ++i) {
    if (is_supported(static_cast<Isa>(i))) names.append(", ").append(isa_names[i]);
  }
  fail(function, {"HEED_ISA is '", wanted, "', but this CPU runs only: ", names});
}

/// The name of a back end without the ending, if it has one, that chooses among its ways to multiply integers.
inline std::string_view without_ending(std::string_view wanted) {
  for (const std::string_view ending : {"+novnni", "+nodotprod", "+winograd", "+nowinograd"}) {
    if (wanted.ends_with(ending)) return wanted.substr(0, wanted.size() - ending.size());
  }
  return wanted;
}

/// Whether to use the instructions that a CPU may have beside a back end: VNNI on x86, and SDOT on Arm.
inline bool uses_dot_product(Isa isa, std::string_view wanted) {
  const auto has = [](Isa each) { return is_supported(each) && detect_dot_product(each); };
  static const std::array<bool, 4> found{false, has(Isa::neon), has(Isa::avx2), has(Isa::avx512)};
  return found[static_cast<std::size_t>(isa)] && !wanted.ends_with("+novnni") && !wanted.ends_with("+nodotprod");
}

/// The ways to sum products of 16-bit integers on x86. They all give the same bits.
enum class Int16Form : std::uint8_t {
  plain,     // a multiplication and an addition
  vnni,      // one instruction for both
  winograd,  // VNNI, with a third of the work moved to the adders; only for AVX-512, which has the registers
};

inline Int16Form choose_int16_form(Isa isa, std::string_view wanted) {
  static const bool has_spare_adders = detect_spare_adders();
  if (!uses_dot_product(isa, wanted)) return Int16Form::plain;
  const bool pays = wanted.ends_with("+winograd") || (has_spare_adders && !wanted.ends_with("+nowinograd"));
  return isa == Isa::avx512 && pays ? Int16Form::winograd : Int16Form::vnni;
}

/// The back end of this name, or for "" the fastest.
inline Isa choose_isa(const char* function, std::string_view wanted) {
  const std::string_view name = without_ending(wanted);
  for (std::size_t i = isa_names.size(); i-- > 0;) {
    const auto isa = static_cast<Isa>(i);
    if ((name.empty() || name == isa_names[i]) && is_supported(isa)) return isa;
  }
  refuse_isa(function, wanted);
}

}  // namespace detail

/// The back end that a new Context runs on: the fastest, unless the environment variable HEED_ISA names another.
///
/// Errors: a back end that this CPU cannot run.
///
/// Use: std::cout << heed::active_isa();
inline std::string_view active_isa() {
  return detail::isa_names[static_cast<std::size_t>(detail::choose_isa("active_isa", detail::requested_isa()))];
}

}  // namespace heed
