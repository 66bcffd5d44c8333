// Types that files hold and C++ lacks: 8-bit floats, and ggml's blocks, as its `gguf` package lays them out.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string_view>

#include "heed/core/config.hpp"

namespace heed::detail {

/// The bytes of one block.
struct EncodedBlock {
  const std::byte* bytes;

  int byte(int at) const { return static_cast<int>(bytes[at]); }
  int signed_byte(int at) const { return (byte(at) ^ 128) - 128; }
  Eigen::half half(int at) const { return half_of(byte(at) | byte(at + 1) << 8); }
  float scale(int at) const { return static_cast<float>(half(at)); }

  static Eigen::half half_of(int bits) {
    return Eigen::numext::bit_cast<Eigen::half>(static_cast<std::uint16_t>(bits));
  }

  /// Field i of those that start at byte `at`. A run of bytes holds that many fields in its lowest bits, as many again
  /// in the bits above, and so on until it is full.
  int field(int at, int bits, int run, int i) const {
    const int layers = 8 / bits;
    return byte(at + i / (run * layers) * run + i % run) >> (i / run % layers * bits) & ((1 << bits) - 1);
  }
};

/// Q4_0, Q5_0 and Q8_0 are a half scale, and then the integers that it multiplies.
inline int q4_0_integer(EncodedBlock b, int i) { return b.field(2, 4, 16, i) - 8; }
inline int q5_0_integer(EncodedBlock b, int i) { return b.field(6, 4, 16, i) + 16 * b.field(2, 1, 1, i) - 16; }
inline int q8_0_integer(EncodedBlock b, int i) { return b.signed_byte(2 + i); }

template <int (*Integer)(EncodedBlock, int)>
float scaled_value(EncodedBlock b, int i) {
  return b.scale(0) * static_cast<float>(Integer(b, i));
}

inline float q4_1_value(EncodedBlock b, int i) {
  return b.scale(0) * static_cast<float>(b.field(4, 4, 16, i)) + b.scale(2);
}

inline float q5_1_value(EncodedBlock b, int i) {
  return b.scale(0) * static_cast<float>(b.field(8, 4, 16, i) + 16 * b.field(4, 1, 1, i)) + b.scale(2);
}

/// In IQ4_NL and IQ4_XS, four bits choose among levels that lie closer together near 0.
inline int iq4_level(int choice) {
  constexpr std::array levels{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  return levels[static_cast<std::size_t>(choice)];
}

inline int iq4_nl_integer(EncodedBlock b, int i) { return iq4_level(b.field(2, 4, 16, i)); }
inline float iq4_xs_value(EncodedBlock b, int i) {
  const int multiple = b.field(4, 4, 1, i / 32) + 16 * b.field(2, 2, 1, i / 32) - 32;
  return b.scale(0) * static_cast<float>(multiple) * static_cast<float>(iq4_level(b.field(8, 4, 16, i)));
}

/// In Q2_K and Q3_K, each 16 values have a multiple of one half as their scale. In Q2_K they have an offset too.
inline float q2_k_value(EncodedBlock b, int i) {
  const int multiples = b.byte(i / 16);
  return b.scale(80) * static_cast<float>(multiples & 15) * static_cast<float>(b.field(16, 2, 32, i)) -
         b.scale(82) * static_cast<float>(multiples >> 4);
}

inline float q3_k_value(EncodedBlock b, int i) {
  const int multiple = b.field(96, 4, 8, i / 16) + 16 * b.field(104, 2, 4, i / 16) - 32;
  const int integer = b.field(32, 2, 32, i) + 4 * b.field(0, 1, 32, i) - 4;
  return b.scale(108) * static_cast<float>(multiple) * static_cast<float>(integer);
}

/// In Q4_K and Q5_K, each 32 values have a 6-bit multiple of one half as their scale, and of another as their offset.
inline float k_value(EncodedBlock b, int i, int integer) {
  const int group = i / 32;
  const auto multiple = [&](int which) {
    const int first = b.byte(4 + 4 * which + group % 4);
    return static_cast<float>(group < 4 ? first & 63 : (first >> 6 << 4) + (b.byte(8 + group) >> 4 * which & 15));
  };
  return b.scale(0) * multiple(0) * static_cast<float>(integer) - b.scale(2) * multiple(1);
}

inline float q4_k_value(EncodedBlock b, int i) { return k_value(b, i, b.field(16, 4, 32, i)); }
inline float q5_k_value(EncodedBlock b, int i) {
  return k_value(b, i, b.field(48, 4, 32, i) + 16 * b.field(16, 1, 32, i));
}

inline float q6_k_value(EncodedBlock b, int i) {
  const int integer = b.field(0, 4, 64, i) + 16 * b.field(128, 2, 32, i) - 32;
  return b.scale(208) * static_cast<float>(b.signed_byte(192 + i / 16)) * static_cast<float>(integer);
}

/// The upper byte of a half.
inline float e5m2_value(EncodedBlock b, int /*i*/) { return static_cast<float>(EncodedBlock::half_of(b.byte(0) << 8)); }

/// Moved down one bit, it is a half with an exponent bias of 15 for 7. It has no infinity, and one NaN of each sign.
inline float e4m3_value(EncodedBlock b, int /*i*/) {
  const int magnitude = b.byte(0) & 127;
  if (magnitude == 127) return std::numeric_limits<float>::quiet_NaN();
  return 256 * static_cast<float>(EncodedBlock::half_of((b.byte(0) & 128) << 8 | magnitude << 7));
}

struct Encoding {
  static constexpr int most_values = 256;

  std::string_view name;
  Index values;  // in a block
  Index bytes;
  void (*decode)(const std::byte* block, float* values);
  int integer_bits = 0;  // These two are for a block that is a half scale and its integers.
  int (*integer)(EncodedBlock, int) = nullptr;
};

/// It works on a copy, which the compiler knows that no store changes.
template <int Values, std::size_t Bytes, float (*Value)(EncodedBlock, int)>
constexpr Encoding encoding_of(std::string_view name) {
  return {name, Values, Bytes, [](const std::byte* block, float* values) {
            std::array<std::byte, Bytes> copy;
            std::memcpy(copy.data(), block, Bytes);
            for (int i = 0; i < Values; ++i) values[i] = Value(EncodedBlock{copy.data()}, i);
          }};
}

/// Each of its fields has `Bits`, and stands for an integer of `integer_bits`.
template <int Bits, int (*Integer)(EncodedBlock, int)>
constexpr Encoding scaled_encoding(std::string_view name, int integer_bits = Bits) {
  Encoding encoding = encoding_of<32, 2 + 4 * Bits, scaled_value<Integer>>(name);
  encoding.integer_bits = integer_bits;
  encoding.integer = Integer;
  return encoding;
}

inline constexpr std::array fp8_encodings{encoding_of<1, 1, e4m3_value>("F8_E4M3"),
                                          encoding_of<1, 1, e5m2_value>("F8_E5M2")};

inline constexpr std::array ggml_encodings{
    scaled_encoding<4, q4_0_integer>("Q4_0"),        scaled_encoding<5, q5_0_integer>("Q5_0"),
    scaled_encoding<8, q8_0_integer>("Q8_0"),        encoding_of<32, 20, q4_1_value>("Q4_1"),
    encoding_of<256, 144, q4_k_value>("Q4_K"),       encoding_of<256, 176, q5_k_value>("Q5_K"),
    encoding_of<256, 210, q6_k_value>("Q6_K"),       encoding_of<32, 24, q5_1_value>("Q5_1"),
    encoding_of<256, 84, q2_k_value>("Q2_K"),        encoding_of<256, 110, q3_k_value>("Q3_K"),
    scaled_encoding<4, iq4_nl_integer>("IQ4_NL", 8), encoding_of<256, 136, iq4_xs_value>("IQ4_XS")};

template <std::size_t N>
const Encoding* find_encoding(const std::array<Encoding, N>& among, std::string_view name) {
  for (const Encoding& encoding : among) {
    if (encoding.name == name) return &encoding;
  }
  return nullptr;
}

}  // namespace heed::detail
