// What a TensorRT engine is tied to, in the same words as graformer_deploy/runtime/engine_builder.py records it.
#pragma once

#include <string>

#include "gpu.hpp"
#include "messages.hpp"

namespace graformer {

// Every Orin has the same name, and only its multiprocessors tell it apart.
inline std::string engine_identity(int major, int minor, int patch, const Gpu& gpu) {
#ifdef _WIN32
  const char* const system = "Windows";
#else
  const char* const system = "Linux";
#endif
#if defined(__aarch64__) || defined(_M_ARM64)
  const char* const machine = "aarch64";
#else
  const char* const machine = "x86_64";
#endif
  const std::string device = text(gpu.name, " (sm_", gpu.arch, ", ", gpu.multiprocessors, " multiprocessors)");
  return text("TensorRT ", major, ".", minor, ".", patch, " on ", device, ", ", system, " ", machine);
}

}  // namespace graformer
