// The fused kernel, launched through the CUDA driver. docs/gpu.md describes its arguments.
#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "gpu.hpp"

namespace graformer {
namespace {

constexpr std::size_t kMaxBatch = 16384;

// A kernel's arguments, in its order. With no table it runs the bare network, and ignores all that follow.
struct Arguments {
  CUdeviceptr inputs = 0, poses = 0, constants = 0;
  std::uint32_t batch = 0;
  CUdeviceptr table = 0, scores = 0;
  std::array<std::uint32_t, 4> strides{};
  CUdeviceptr cameras = 0, left_flags = 0;
  std::uint64_t left_bits = 0;
  float min_score = std::numeric_limits<float>::quiet_NaN();
  float max_misfit = 0;
  std::array<float, 12> lens{};

  // As cuLaunchKernel takes them.
  std::array<void*, 27> addresses() {
    std::array<void*, 27> all{&inputs,     &poses,      &constants, &batch,      &table,     &scores,   &strides[0],
                              &strides[1], &strides[2], &strides[3], &cameras,   &left_flags, &left_bits, &min_score,
                              &max_misfit};
    std::transform(lens.begin(), lens.end(), all.end() - lens.size(), [](float& value) { return &value; });
    return all;
  }
};

// The newest kernel that a GPU of this architecture can run.
const Kernel& kernel_for(const std::vector<Kernel>& kernels, unsigned arch) {
  const Kernel* best = nullptr;
  for (const Kernel& kernel : kernels) {
    if (kernel.arch <= arch && (best == nullptr || kernel.arch > best->arch)) best = &kernel;
  }
  if (best == nullptr) throw Error("the bundle's fused kernel is for newer GPUs than sm_" + std::to_string(arch));
  return *best;
}

// Whole waves of a block for each multiprocessor. The kernel deals the poses out, so the blocks fill evenly.
unsigned block_count(std::size_t batch, std::size_t block_poses, std::size_t multiprocessors) {
  const std::size_t wave_poses = block_poses * multiprocessors;
  const std::size_t waves = (batch + wave_poses - 1) / wave_poses;
  return static_cast<unsigned>(std::min(batch, waves * multiprocessors));
}

class FusedRunner final : public GpuRunner {
 public:
  FusedRunner(const Bundle& bundle, const Artifact& source)
      : GpuRunner(source, kMaxBatch, bundle.joints(), true), kernel_(kernel_for(source.kernels, gpu.arch)) {
    const Gpu::Current current(gpu);
    const std::string& constants = bundle.file(source.file);
    constants_ = gpu.allocate(constants.size());
    GRAFORMER_CUDA(cuMemcpyHtoD, constants_, constants.data(), constants.size());
    GRAFORMER_CUDA(cuStreamSynchronize, nullptr);  // other streams do not wait for that copy
    CUmodule module = nullptr;
    GRAFORMER_CUDA(cuModuleLoadData, &module, bundle.file(kernel_.file).c_str());
    gpu.on_release([module] { GRAFORMER_DRIVER(cuModuleUnload)(module); });
    GRAFORMER_CUDA(cuModuleGetFunction, &function_, module, kernel_.entry.c_str());
  }

 private:
  void launch(CUdeviceptr inputs, std::size_t batch, CUdeviceptr poses, CUstream stream) override {
    Arguments arguments{inputs, poses, constants_, static_cast<std::uint32_t>(batch)};
    auto addresses = arguments.addresses();
    const unsigned blocks = block_count(batch, kernel_.poses, gpu.multiprocessors);
    GRAFORMER_CUDA(cuLaunchKernel, function_, blocks, 1, 1, kernel_.threads, 1, 1, 0, stream, addresses.data(), nullptr);
  }

  Kernel kernel_;
  CUdeviceptr constants_ = 0;
  CUfunction function_ = nullptr;
};

}  // namespace

std::unique_ptr<Runner> open_fused(const Bundle& bundle) {
  const Artifact* artifact = bundle.find("fused", "fp16");
  if (artifact == nullptr) throw Error("the bundle holds no fused kernel; compile with --precision fp16 --target fused");
  return std::make_unique<FusedRunner>(bundle, *artifact);
}

}  // namespace graformer
