// Launching the bundle's GPU kernels, which all take the same arguments. docs/gpu.md explains each.
#pragma once

#include <cstdint>

#include "entry_point.hpp"
#include "gpu.hpp"
#include "request.hpp"

namespace graformer {

constexpr unsigned kWarp = 32;  // threads that work on one pose, and so the most joints

// With no table a kernel runs the bare network, and ignores all that follow it.
struct KernelArguments {
  CUdeviceptr inputs = 0, poses = 0, constants = 0;
  std::uint32_t batch = 0;
  CUdeviceptr table = 0, scores = 0;
  std::uint32_t inputs_person_stride = 0, inputs_point_stride = 0;
  std::uint32_t scores_person_stride = 0, scores_point_stride = 0;
  CUdeviceptr cameras = 0, left_flags = 0;
  std::uint64_t left_bits = 0;
  float min_score = 0, max_misfit = 0;
  LensNumbers lens{};
};

class GpuKernel {
 public:
  GpuKernel(const Gpu& gpu, const Bundle& bundle, CUmodule module, const Kernel& kernel);

  void launch(KernelArguments arguments, CUstream stream) const;

 private:
  Signature signature_;
  CUfunction function_ = nullptr;
  std::size_t multiprocessors_, block_poses_;
  unsigned block_threads_;
};

// A bundle's layouts on the GPU, and the arguments of each launch of lift.
// All that comes from the host goes by value, so a call copies nothing and a CUDA graph can capture it.
class LiftLaunches {
 public:
  LiftLaunches(Gpu& gpu, const Bundle& bundle);

  // For up to `most` people from `first` on. One launch has room for a single lens, and for the sides of 64 hands,
  // so `batch` may be fewer. `poses` and `constants` are left to the caller.
  KernelArguments next(const Request& request, std::size_t first, std::size_t most) const;

 private:
  const Bundle& bundle_;
  CUdeviceptr tables_;
};

inline CUdeviceptr device_address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace graformer
