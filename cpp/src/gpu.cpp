#include "gpu.hpp"

#include <algorithm>

#include "messages.hpp"
#include "system.hpp"

namespace graformer {

void* driver_symbol(const char* name) {
  static void* const library = open_library(kCudaDriver);
  if (library == nullptr) {
    unavailable("no NVIDIA driver was found (", kCudaDriver, "); install it, or use a CPU backend");
  }
  void* const symbol = find_symbol(library, name);
  if (symbol == nullptr) unavailable("the NVIDIA driver is too old: it has no ", name);
  return symbol;
}

void check_cuda(CUresult status, const char* function) {
  if (status == CUDA_SUCCESS) return;
  const char* name = nullptr;
  GRAFORMER_DRIVER(cuGetErrorName)(status, &name);
  unavailable("the NVIDIA driver reports ", name != nullptr ? name : "an error", " in ", function);
}

Gpu::Gpu() {
  GRAFORMER_CUDA(cuInit, 0);
  GRAFORMER_CUDA(cuDeviceGet, &device_, 0);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    GRAFORMER_CUDA(cuDeviceGetAttribute, &value, which, device_);
    return static_cast<unsigned>(value);
  };
  arch = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  integrated = attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0;
  char device_name[256] = {};
  GRAFORMER_CUDA(cuDeviceGetName, device_name, sizeof device_name, device_);
  name = device_name;

  GRAFORMER_CUDA(cuDevicePrimaryCtxRetain, &context_, device_);
  try {
    const Current current(*this);
    GRAFORMER_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    on_release([made = stream] { GRAFORMER_DRIVER(cuStreamDestroy)(made); });
  } catch (const Error&) {
    release_all();
    throw;
  }
}

Gpu::~Gpu() { release_all(); }

void Gpu::release_all() noexcept {
  try {
    {
      const Current current(*this);
      for (auto release = releases_.rbegin(); release != releases_.rend(); ++release) (*release)();
    }
    GRAFORMER_DRIVER(cuDevicePrimaryCtxRelease)(device_);
  } catch (const Error&) {
    // At exit the driver may be gone first, and has then freed everything.
  }
}

Gpu::Current::Current(const Gpu& gpu) {
  GRAFORMER_CUDA(cuCtxPushCurrent, gpu.context_);
  GRAFORMER_DRIVER(cuThreadExchangeStreamCaptureMode)(&other_mode_);
}

Gpu::Current::~Current() {
  GRAFORMER_DRIVER(cuThreadExchangeStreamCaptureMode)(&other_mode_);
  CUcontext popped = nullptr;
  GRAFORMER_DRIVER(cuCtxPopCurrent)(&popped);
}

CUdeviceptr Gpu::allocate(std::size_t bytes) {
  CUdeviceptr memory = 0;
  GRAFORMER_CUDA(cuMemAlloc, &memory, std::max<std::size_t>(bytes, 1));
  on_release([memory] { GRAFORMER_DRIVER(cuMemFree)(memory); });
  return memory;
}

CUdeviceptr Gpu::upload(std::string_view content) {
  const CUdeviceptr memory = allocate(content.size());
  GRAFORMER_CUDA(cuMemcpyHtoDAsync, memory, content.data(), content.size(), stream);
  GRAFORMER_CUDA(cuStreamSynchronize, stream);
  return memory;
}

CUmodule Gpu::load_module(const std::string& ptx) {
  CUmodule module = nullptr;
  GRAFORMER_CUDA(cuModuleLoadData, &module, ptx.c_str());
  on_release([module] { GRAFORMER_DRIVER(cuModuleUnload)(module); });
  return module;
}

}  // namespace graformer
