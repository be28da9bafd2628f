#include "processor.hpp"

#include <cstdint>

#include "messages.hpp"

#if defined(GRAFORMER_X86) && defined(_MSC_VER)
#include <intrin.h>
#elif defined(GRAFORMER_X86)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace graformer {

#if defined(GRAFORMER_X86)

namespace {

struct Registers {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

#if defined(_MSC_VER)

Registers raw_cpuid(unsigned leaf, unsigned subleaf) {
  int words[4];
  __cpuidex(words, static_cast<int>(leaf), static_cast<int>(subleaf));
  const auto word = [&](int n) { return static_cast<unsigned>(words[n]); };
  return {word(0), word(1), word(2), word(3)};
}

unsigned saved_registers() { return static_cast<unsigned>(_xgetbv(0)); }

#else

Registers raw_cpuid(unsigned leaf, unsigned subleaf) {
  Registers answer;
  __cpuid_count(leaf, subleaf, answer.eax, answer.ebx, answer.ecx, answer.edx);
  return answer;
}

unsigned saved_registers() {
  unsigned low = 0;
  __asm__ volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
}

#endif

// A processor answers a leaf that it lacks with another leaf's bits.
Registers cpuid(unsigned leaf, unsigned subleaf = 0) {
  return leaf <= raw_cpuid(0, 0).eax ? raw_cpuid(leaf, subleaf) : Registers{};
}

bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

}  // namespace

std::vector<Instructions> runnable_instructions() {
  constexpr unsigned kFma = 1u << 12, kOsxsave = 1u << 27, kAvx = 1u << 28;
  constexpr unsigned kAvx2 = 1u << 5, kF = 1u << 16, kDq = 1u << 17, kBw = 1u << 30, kVl = 1u << 31;
  constexpr unsigned kAvx512Vnni = 1u << 11, kAvxVnni = 1u << 4;
  constexpr unsigned kYmmState = 0x06, kZmmState = 0xE6;  // the system must save the wide registers too

  const Registers extended = cpuid(7);
  const unsigned saved = has_all(cpuid(1).ecx, kFma | kOsxsave | kAvx) ? saved_registers() : 0;
  std::vector<Instructions> runnable;
  if (has_all(saved, kYmmState) && has_all(extended.ebx, kAvx2)) {
    const bool has_avx512 = has_all(saved, kZmmState) && has_all(extended.ebx, kF | kDq | kBw | kVl);
    if (has_avx512 && has_all(extended.ecx, kAvx512Vnni)) runnable.push_back({"avx512", "AVX-512 VNNI"});
    if (extended.eax >= 1 && has_all(cpuid(7, 1).eax, kAvxVnni)) runnable.push_back({"avxvnni", "AVX-VNNI"});
    runnable.push_back({"avx2", "AVX2"});
  }
  runnable.push_back({"sse2", "SSE2"});
  return runnable;
}

bool has_sha_instructions() {
  constexpr unsigned kSha = 1u << 29;
  return has_all(cpuid(7).ebx, kSha);
}

#elif defined(__aarch64__) && defined(__linux__)

std::vector<Instructions> runnable_instructions() {
  constexpr unsigned long kDotProductsAndFp16 = HWCAP_ASIMDDP | HWCAP_ASIMDHP | HWCAP_FPHP;
  std::vector<Instructions> runnable;
  if ((getauxval(AT_HWCAP) & kDotProductsAndFp16) == kDotProductsAndFp16) runnable.push_back({"neon", "Arm NEON"});
  runnable.push_back({"armv8", "Armv8.0 NEON"});
  return runnable;
}

bool has_sha_instructions() { return (getauxval(AT_HWCAP) & HWCAP_SHA2) != 0; }

#else

std::vector<Instructions> runnable_instructions() {
  unavailable("a bundle's code is for x86-64, and for 64-bit Arm on Linux; this program was built for neither");
}

bool has_sha_instructions() { return false; }

#endif

}  // namespace graformer
