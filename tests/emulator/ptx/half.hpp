// IEEE half precision, with no branch, so that loops over a warp's lanes vectorise on any processor.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace ptx {

inline float as_float(std::uint32_t bits) { return std::bit_cast<float>(bits); }
inline std::uint32_t bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }

constexpr std::uint32_t kExponentGap = (127 - 15) << 23;  // between the two formats' biases
constexpr int kDroppedBits = 13;                          // of a float's mantissa

// The value of the low 16 bits.
inline float from_half(std::uint32_t half) {
  const std::uint32_t magnitude = half & 0x7FFF;
  const std::uint32_t gaps = magnitude >= 0x7C00 ? 2 : 1;  // the second carries infinity and NaN to the top
  const std::uint32_t normal = (magnitude << kDroppedBits) + gaps * kExponentGap;
  const std::uint32_t subnormal = bits_of(static_cast<float>(static_cast<std::int32_t>(magnitude)) * 0x1p-24f);
  return as_float((half & 0x8000) << 16 | (magnitude < 0x400 ? subnormal : normal));
}

// Rounds to the nearest, and ties to even.
inline std::uint32_t to_half(float value) {
  const std::uint32_t magnitude = bits_of(value) & 0x7FFFFFFF;
  const std::uint32_t odd = magnitude >> kDroppedBits & 1;
  const std::uint32_t normal = std::min((magnitude - kExponentGap + 0xFFF + odd) >> kDroppedBits, 0x7C00u);
  // Floats near a half are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
  const std::uint32_t subnormal = bits_of(as_float(magnitude) + 0.5f) - bits_of(0.5f);
  const std::uint32_t number = magnitude < bits_of(0x1p-14f) ? subnormal : normal;
  return magnitude > 0x7F800000 ? 0x7FFF : (bits_of(value) >> 16 & 0x8000) | number;
}

}  // namespace ptx
