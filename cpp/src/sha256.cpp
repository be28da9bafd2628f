#include "sha256.hpp"

#include <array>
#include <cmath>
#include <cstdint>

#include "processor.hpp"

#if defined(GRAFORMER_X86)
#include <immintrin.h>
#elif defined(__aarch64__) && (!defined(__clang__) || __clang_major__ >= 16)
#define GRAFORMER_ARM_SHA
#include <arm_neon.h>
#endif

// MSVC allows any intrinsic in any function.
#if defined(__GNUC__) || defined(__clang__)
#define GRAFORMER_TARGET(features) __attribute__((target(features)))
#define GRAFORMER_UNROLL _Pragma("GCC unroll 16")
#else
#define GRAFORMER_TARGET(features)
#define GRAFORMER_UNROLL
#endif

namespace graformer {
namespace {

using Word = std::uint32_t;
using Digest = std::array<Word, 8>;
using RoundConstants = std::array<Word, 64>;
constexpr std::size_t kBlockBytes = 64;

bool is_prime(int number) {
  for (int divisor = 2; divisor < number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return true;
}

// The standard's constants: the first 32 fractional bits of roots of the first primes.
template <typename Words>
Words bits_of_roots(double (*root)(double)) {
  Words words{};
  int prime = 1;
  for (Word& word : words) {
    do ++prime;
    while (!is_prime(prime));
    const double fraction = std::fmod(root(prime), 1.0);
    word = static_cast<Word>(fraction * 0x1p32);
  }
  return words;
}

Word rotate(Word x, int bits) { return x >> bits | x << (32 - bits); }

void compress_portable(Digest& digest, const unsigned char* block, const RoundConstants& constants) {
  std::array<Word, 64> schedule{};
  for (std::size_t n = 0; n < kBlockBytes; ++n) schedule[n / 4] = schedule[n / 4] << 8 | block[n];
  for (std::size_t n = 16; n < 64; ++n) {
    const Word older = schedule[n - 15];
    const Word newer = schedule[n - 2];
    const Word older_mixed = rotate(older, 7) ^ rotate(older, 18) ^ older >> 3;
    const Word newer_mixed = rotate(newer, 17) ^ rotate(newer, 19) ^ newer >> 10;
    schedule[n] = schedule[n - 16] + older_mixed + schedule[n - 7] + newer_mixed;
  }
  Digest state = digest;
  for (std::size_t n = 0; n < 64; ++n) {
    const auto [a, b, c, d, e, f, g, h] = state;
    const Word choice = (e & f) ^ (~e & g);
    const Word majority = (a & b) ^ (a & c) ^ (b & c);
    const Word first = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + choice + constants[n] + schedule[n];
    const Word second = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + majority;
    state = {first + second, a, b, c, d + first, e, f, g};
  }
  for (std::size_t n = 0; n < digest.size(); ++n) digest[n] += state[n];
}

// With the processor's own instructions, four rounds are a step. `words` holds the schedule's last sixteen words.
#if defined(GRAFORMER_X86)

__m128i load_words(const void* address) { return _mm_loadu_si128(static_cast<const __m128i*>(address)); }

GRAFORMER_TARGET("sha,ssse3")
void compress_accelerated(Digest& digest, const unsigned char* block, const RoundConstants& constants) {
  // The instructions hold the state as f, e, b, a and h, g, d, c.
  constexpr int kSwapNeighbours = 0xB1;
  const __m128i badc = _mm_shuffle_epi32(load_words(&digest[0]), kSwapNeighbours);
  const __m128i fehg = _mm_shuffle_epi32(load_words(&digest[4]), kSwapNeighbours);
  const __m128i feba_before = _mm_unpacklo_epi64(fehg, badc);
  const __m128i hgdc_before = _mm_unpackhi_epi64(fehg, badc);
  const __m128i big_endian = _mm_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12);

  __m128i feba = feba_before;
  __m128i hgdc = hgdc_before;
  __m128i words[4];
  GRAFORMER_UNROLL
  for (std::size_t step = 0; step < 16; ++step) {
    __m128i& next = words[step % 4];
    if (step < 4) {
      next = _mm_shuffle_epi8(load_words(block + 16 * step), big_endian);
    } else {
      const __m128i latest = words[(step + 3) % 4];
      const __m128i seven_back = _mm_alignr_epi8(latest, words[(step + 2) % 4], 4);
      next = _mm_sha256msg1_epu32(next, words[(step + 1) % 4]);
      next = _mm_sha256msg2_epu32(_mm_add_epi32(next, seven_back), latest);
    }
    const __m128i added = _mm_add_epi32(next, load_words(&constants[4 * step]));
    hgdc = _mm_sha256rnds2_epu32(hgdc, feba, added);  // two rounds exchange the halves' parts, and two more undo that
    feba = _mm_sha256rnds2_epu32(feba, hgdc, _mm_unpackhi_epi64(added, added));
  }
  feba = _mm_add_epi32(feba, feba_before);
  hgdc = _mm_add_epi32(hgdc, hgdc_before);
  const __m128i abcd = _mm_shuffle_epi32(_mm_unpackhi_epi64(feba, hgdc), kSwapNeighbours);
  const __m128i efgh = _mm_shuffle_epi32(_mm_unpacklo_epi64(feba, hgdc), kSwapNeighbours);
  _mm_storeu_si128(reinterpret_cast<__m128i*>(&digest[0]), abcd);
  _mm_storeu_si128(reinterpret_cast<__m128i*>(&digest[4]), efgh);
}

#elif defined(GRAFORMER_ARM_SHA)

GRAFORMER_TARGET("+crypto")
void compress_accelerated(Digest& digest, const unsigned char* block, const RoundConstants& constants) {
  uint32x4_t abcd = vld1q_u32(&digest[0]);
  uint32x4_t efgh = vld1q_u32(&digest[4]);
  uint32x4_t words[4];
  GRAFORMER_UNROLL
  for (std::size_t step = 0; step < 16; ++step) {
    uint32x4_t& next = words[step % 4];
    if (step < 4) {
      next = vreinterpretq_u32_u8(vrev32q_u8(vld1q_u8(block + 16 * step)));
    } else {
      next = vsha256su0q_u32(next, words[(step + 1) % 4]);
      next = vsha256su1q_u32(next, words[(step + 2) % 4], words[(step + 3) % 4]);
    }
    const uint32x4_t added = vaddq_u32(next, vld1q_u32(&constants[4 * step]));
    const uint32x4_t abcd_before = abcd;
    abcd = vsha256hq_u32(abcd, efgh, added);
    efgh = vsha256h2q_u32(efgh, abcd_before, added);
  }
  vst1q_u32(&digest[0], vaddq_u32(abcd, vld1q_u32(&digest[0])));
  vst1q_u32(&digest[4], vaddq_u32(efgh, vld1q_u32(&digest[4])));
}

#else

constexpr auto compress_accelerated = compress_portable;

#endif

// Takes in the whole blocks of `bytes`.
void absorb(Digest& digest, std::string_view bytes) {
  static const auto constants = bits_of_roots<RoundConstants>([](double x) { return std::cbrt(x); });
  static const auto compress = has_sha_instructions() ? compress_accelerated : compress_portable;
  for (; bytes.size() >= kBlockBytes; bytes.remove_prefix(kBlockBytes)) {
    compress(digest, reinterpret_cast<const unsigned char*>(bytes.data()), constants);
  }
}

}  // namespace

std::string sha256_hex(std::string_view bytes) {
  auto digest = bits_of_roots<Digest>([](double x) { return std::sqrt(x); });
  absorb(digest, bytes);

  // The rest is padded with a one, then zeros, then the length in bits.
  const std::uint64_t length_bits = std::uint64_t{bytes.size()} * 8;
  std::string tail(bytes.substr(bytes.size() / kBlockBytes * kBlockBytes));
  tail += '\x80';
  while ((tail.size() + sizeof length_bits) % kBlockBytes != 0) tail += '\0';
  for (int shift = 56; shift >= 0; shift -= 8) tail += static_cast<char>(length_bits >> shift);
  absorb(digest, tail);

  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string hex;
  for (const Word word : digest) {
    for (int shift = 28; shift >= 0; shift -= 4) hex += kDigits[(word >> shift) % 16];
  }
  return hex;
}

}  // namespace graformer
