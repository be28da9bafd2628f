#include "sha256.hpp"

#include <array>
#include <cmath>
#include <cstdint>

namespace graformer {
namespace {

using Word = std::uint32_t;

// The standard's constants: the first 32 fractional bits of roots of the first primes.
template <std::size_t Count, typename Root>
std::array<Word, Count> root_bits(Root root) {
  std::array<Word, Count> words{};
  std::size_t found = 0;
  for (int number = 2; found < Count; ++number) {
    int divisor = 2;
    while (number % divisor != 0) ++divisor;
    if (divisor == number) words[found++] = static_cast<Word>(std::fmod(root(number), 1.0) * 0x1p32);
  }
  return words;
}

Word rotate(Word x, int bits) { return x >> bits | x << (32 - bits); }

void absorb(std::array<Word, 8>& state, std::string_view blocks) {
  static const auto k = root_bits<64>([](double x) { return std::cbrt(x); });
  for (; blocks.size() >= 64; blocks.remove_prefix(64)) {
    std::array<Word, 64> w{};
    for (std::size_t n = 0; n < 64; ++n) w[n / 4] = w[n / 4] << 8 | static_cast<unsigned char>(blocks[n]);
    for (std::size_t n = 16; n < 64; ++n) {
      const Word far = w[n - 15], near = w[n - 2];
      w[n] = w[n - 16] + (rotate(far, 7) ^ rotate(far, 18) ^ far >> 3) + w[n - 7] +
             (rotate(near, 17) ^ rotate(near, 19) ^ near >> 10);
    }
    auto [a, b, c, d, e, f, g, h] = state;
    for (std::size_t n = 0; n < 64; ++n) {
      const Word first = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g)) + k[n] + w[n];
      const Word second = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
      h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
    }
    const std::array<Word, 8> result{a, b, c, d, e, f, g, h};
    for (std::size_t n = 0; n < 8; ++n) state[n] += result[n];
  }
}

}  // namespace

std::string sha256_hex(std::string_view bytes) {
  auto state = root_bits<8>([](double x) { return std::sqrt(x); });
  absorb(state, bytes);
  std::string tail(bytes.substr(bytes.size() / 64 * 64));
  tail += '\x80';
  while (tail.size() % 64 != 56) tail += '\0';
  for (int shift = 56; shift >= 0; shift -= 8) tail += static_cast<char>(std::uint64_t{bytes.size()} * 8 >> shift);
  absorb(state, tail);
  std::string hex;
  for (const Word word : state) {
    for (int shift = 28; shift >= 0; shift -= 4) hex += "0123456789abcdef"[word >> shift & 15];
  }
  return hex;
}

}  // namespace graformer
