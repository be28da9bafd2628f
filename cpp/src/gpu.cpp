#include "gpu.hpp"

#include <dlfcn.h>

#include <cstring>

namespace graformer {
namespace {

constexpr std::size_t kMappedBatch = 256;  // up to here a kernel reads host memory sooner than two copies start

}  // namespace

void* driver_symbol(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) throw Error("no NVIDIA driver was found (libcuda.so.1); install it, or use LibTorch");
  void* const symbol = dlsym(library, name);
  if (symbol == nullptr) throw Error(std::string("the NVIDIA driver is too old: it has no ") + name);
  return symbol;
}

void check_cuda(CUresult status, const char* function) {
  if (status == CUDA_SUCCESS) return;
  const char* name = nullptr;
  GRAFORMER_DRIVER(cuGetErrorName)(status, &name);
  throw Error(std::string("the NVIDIA driver reports ") + (name != nullptr ? name : "an error") + " in " + function);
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
  char text[256] = {};
  GRAFORMER_CUDA(cuDeviceGetName, text, sizeof text, device_);
  name = text;
  GRAFORMER_CUDA(cuDevicePrimaryCtxRetain, &context_, device_);
}

Gpu::~Gpu() {
  if (GRAFORMER_DRIVER(cuCtxPushCurrent)(context_) != CUDA_SUCCESS) return;  // at exit the driver may be gone first
  GRAFORMER_DRIVER(cuCtxSynchronize)();  // a caller's stream may still be using what is freed here
  for (auto release = releases_.rbegin(); release != releases_.rend(); ++release) (*release)();
  GRAFORMER_DRIVER(cuCtxPopCurrent)(&context_);
  GRAFORMER_DRIVER(cuDevicePrimaryCtxRelease)(device_);
}

Gpu::Current::~Current() {
  CUcontext popped = nullptr;
  GRAFORMER_DRIVER(cuCtxPopCurrent)(&popped);
}

CUdeviceptr Gpu::allocate(std::size_t bytes) {
  CUdeviceptr memory = 0;
  GRAFORMER_CUDA(cuMemAlloc, &memory, bytes);
  on_release([memory] { GRAFORMER_DRIVER(cuMemFree)(memory); });
  return memory;
}

GpuRunner::GpuRunner(const Artifact& source, std::size_t most, std::size_t joints, bool any_address)
    : Runner(source, most), in_{joints * 2 * sizeof(float)}, out_{joints * 3 * sizeof(float)}, any_address_(any_address) {
  const Gpu::Current current(gpu);
  for (Buffer* buffer : {&in_, &out_}) {
    GRAFORMER_CUDA(cuMemHostAlloc, &buffer->host, most * buffer->pose_bytes, CU_MEMHOSTALLOC_DEVICEMAP);
    gpu.on_release([host = buffer->host] { GRAFORMER_DRIVER(cuMemFreeHost)(host); });
    GRAFORMER_CUDA(cuMemHostGetDevicePointer, &buffer->mapped, buffer->host, 0);
    buffer->device = gpu.allocate(most * buffer->pose_bytes);
  }
  GRAFORMER_CUDA(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
  gpu.on_release([stream = stream_] { GRAFORMER_DRIVER(cuStreamDestroy)(stream); });
  GRAFORMER_CUDA(cuEventCreate, &buffers_free_, CU_EVENT_DISABLE_TIMING);
  gpu.on_release([event = buffers_free_] { GRAFORMER_DRIVER(cuEventDestroy)(event); });
}

void GpuRunner::run(const float* inputs, std::size_t batch, float* poses) {
  const Gpu::Current current(gpu);
  std::memcpy(in_.host, inputs, batch * in_.pose_bytes);
  if (any_address_ && (gpu.integrated || batch <= kMappedBatch)) {
    launch(in_.mapped, batch, out_.mapped, stream_);
  } else {
    GRAFORMER_CUDA(cuStreamWaitEvent, stream_, buffers_free_, 0);
    GRAFORMER_CUDA(cuMemcpyHtoDAsync, in_.device, in_.host, batch * in_.pose_bytes, stream_);
    launch(in_.device, batch, out_.device, stream_);
    GRAFORMER_CUDA(cuMemcpyDtoHAsync, out_.host, out_.device, batch * out_.pose_bytes, stream_);
  }
  GRAFORMER_CUDA(cuStreamSynchronize, stream_);
  std::memcpy(poses, out_.host, batch * out_.pose_bytes);
}

void GpuRunner::enqueue(const float* inputs, std::size_t batch, float* poses, void* handle) {
  const Gpu::Current current(gpu);
  const auto stream = static_cast<CUstream>(handle);
  const auto from = reinterpret_cast<CUdeviceptr>(inputs), to = reinterpret_cast<CUdeviceptr>(poses);
  if (any_address_) return launch(from, batch, to, stream);
  // There is one workspace, so calls on different streams must not overlap.
  GRAFORMER_CUDA(cuStreamWaitEvent, stream, buffers_free_, 0);
  GRAFORMER_CUDA(cuMemcpyDtoDAsync, in_.device, from, batch * in_.pose_bytes, stream);
  launch(in_.device, batch, out_.device, stream);
  GRAFORMER_CUDA(cuMemcpyDtoDAsync, to, out_.device, batch * out_.pose_bytes, stream);
  GRAFORMER_CUDA(cuEventRecord, buffers_free_, stream);
}

}  // namespace graformer
