// The CUDA driver, loaded at run time, and what the fused and TensorRT backends share.
#pragma once

#include <cuda.h>

#include <functional>
#include <string>
#include <vector>

#include "runner.hpp"

namespace graformer {

// Calls a driver function and throws if it fails. cuda.h turns a name into that of its current version.
#define GRAFORMER_QUOTE(text) #text
#define GRAFORMER_DRIVER(function)                                                                          \
  [] {                                                                                                      \
    static const auto found = reinterpret_cast<decltype(&function)>(driver_symbol(GRAFORMER_QUOTE(function))); \
    return found;                                                                                           \
  }()
#define GRAFORMER_CUDA(function, ...) check_cuda(GRAFORMER_DRIVER(function)(__VA_ARGS__), #function)

void* driver_symbol(const char* name);
void check_cuda(CUresult status, const char* function);

// The first GPU that CUDA_VISIBLE_DEVICES shows, and everything made on it, which is freed with it.
class Gpu {
 public:
  Gpu();
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  // While one lives, the GPU's primary context is current: the one that the CUDA runtime uses.
  class Current {
   public:
    explicit Current(const Gpu& gpu) { GRAFORMER_CUDA(cuCtxPushCurrent, gpu.context_); }
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();
  };

  void on_release(std::function<void()> release) { releases_.push_back(std::move(release)); }
  CUdeviceptr allocate(std::size_t bytes);

  std::string name;
  unsigned arch = 0, multiprocessors = 0;
  bool integrated = false;

 private:
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  std::vector<std::function<void()>> releases_;
};

class GpuRunner : public Runner {
 public:
  // `any_address`: whether launch() may be given other memory than the runner's own, mapped host memory included.
  GpuRunner(const Artifact& source, std::size_t most, std::size_t joints, bool any_address);
  void run(const float* inputs, std::size_t batch, float* poses) override;
  void enqueue(const float* inputs, std::size_t batch, float* poses, void* stream) override;

 protected:
  virtual void launch(CUdeviceptr inputs, std::size_t batch, CUdeviceptr poses, CUstream stream) = 0;
  Gpu gpu;

 private:
  struct Buffer {
    std::size_t pose_bytes;
    void* host = nullptr;
    CUdeviceptr mapped = 0, device = 0;
  };
  Buffer in_, out_;
  bool any_address_;
  CUstream stream_ = nullptr;
  CUevent buffers_free_ = nullptr;
};

}  // namespace graformer
