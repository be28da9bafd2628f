// The CUDA driver, loaded at run time, and the GPU.
#pragma once

#include <cuda.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace graformer {

// The driver's function of this name, looked up once. cuda.h turns a name into that of its current version.
#define GRAFORMER_QUOTE(text) #text
#define GRAFORMER_DRIVER(function)                                        \
  [] {                                                                    \
    static void* const symbol = driver_symbol(GRAFORMER_QUOTE(function)); \
    return reinterpret_cast<decltype(&function)>(symbol);                 \
  }()

// Calls it, and throws if it fails.
#define GRAFORMER_CUDA(function, ...) check_cuda(GRAFORMER_DRIVER(function)(__VA_ARGS__), #function)

void* driver_symbol(const char* name);
void check_cuda(CUresult status, const char* function);

// The first GPU that CUDA_VISIBLE_DEVICES shows, and everything made on it, which is freed with it.
// It never waits for the whole GPU or uses the default stream: either would spoil another thread's graph capture.
class Gpu {
 public:
  Gpu();
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  // While one lives, the GPU's primary context is current: the one that the CUDA runtime uses.
  // This thread may also allocate and wait meanwhile, even if another is capturing a graph.
  class Current {
   public:
    explicit Current(const Gpu& gpu);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    CUstreamCaptureMode other_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  // These need a Current. What they make is released with the Gpu, last first.
  void on_release(std::function<void()> release) { releases_.push_back(std::move(release)); }
  CUdeviceptr allocate(std::size_t bytes);
  CUdeviceptr upload(std::string_view content);  // on return, every stream sees it
  CUmodule load_module(const std::string& ptx);

  std::string name;
  unsigned arch = 0, multiprocessors = 0;
  bool integrated = false;
  CUstream stream = nullptr;  // for work that the host waits for

 private:
  void release_all() noexcept;

  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  std::vector<std::function<void()>> releases_;
};

}  // namespace graformer
