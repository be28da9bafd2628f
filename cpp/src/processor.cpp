#include "processor.hpp"

#include <sched.h>
#include <sys/auxv.h>

#include "messages.hpp"

namespace graformer {

std::vector<Instructions> runnable_instructions() {
  if (sizeof(void*) != 8) fail("the CPU kernel is for 64-bit Linux, and this program is ", 8 * sizeof(void*), "-bit");
  std::vector<Instructions> runnable;
#if defined(__x86_64__)
  // These ask the processor itself, and whether the system saves its registers.
  __builtin_cpu_init();
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512vnni");
  if (has_avx2 && has_avx512) runnable.push_back({"avx512", "AVX-512 VNNI"});
  if (has_avx2) runnable.push_back({"avx2", "AVX2"});
#elif defined(__aarch64__)
  constexpr unsigned long kNeeded = HWCAP_ASIMDDP | HWCAP_ASIMDHP | HWCAP_FPHP;
  if ((getauxval(AT_HWCAP) & kNeeded) == kNeeded) runnable.push_back({"neon", "Arm NEON"});
#endif
  if (runnable.empty()) fail("this processor has neither AVX2 with FMA, nor Arm's dot products with FP16");
  return runnable;
}

unsigned usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
  return static_cast<unsigned>(CPU_COUNT(&allowed));
}

}  // namespace graformer
