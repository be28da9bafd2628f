// The fused kernel on the GPU: the network, or all of lift, in one launch.
#include <algorithm>

#include "gpu_runner.hpp"
#include "messages.hpp"

namespace graformer {
namespace {

constexpr std::size_t kMaxFusedBatch = 16384;
constexpr std::size_t kMappedBatch = 256;  // up to here a kernel reads host memory sooner than two copies start

// The newest kernel that a GPU of this architecture can run.
const Kernel& kernel_for(const std::vector<Kernel>& kernels, unsigned arch) {
  const Kernel* best = nullptr;
  for (const Kernel& kernel : kernels) {
    if (kernel.arch <= arch && (best == nullptr || kernel.arch > best->arch)) best = &kernel;
  }
  if (best == nullptr) fail("the bundle's fused kernel is for newer GPUs than sm_", arch);
  return *best;
}

class FusedRunner final : public GpuRunner {
 public:
  FusedRunner(const Bundle& bundle, const Artifact& source) : GpuRunner(source, bundle.joints(), kMaxFusedBatch) {
    const Gpu::Current current(gpu);
    const Kernel& chosen = kernel_for(source.kernels, gpu.arch);
    constants_ = gpu.upload(bundle.file(source.file));
    lift_launches_.emplace(gpu, bundle);
    kernel_.emplace(gpu, bundle, gpu.load_module(bundle.file(chosen.file)), chosen);
  }

  void enqueue(const float* device_inputs, std::size_t batch, float* device_poses, void* stream) override {
    const Gpu::Current current(gpu);
    for (std::size_t first = 0; first < batch; first += max_batch) {
      const CUdeviceptr from = device_address(device_inputs) + first * inputs.pose_bytes;
      const CUdeviceptr to = device_address(device_poses) + first * outputs.pose_bytes;
      launch(from, std::min(max_batch, batch - first), to, static_cast<CUstream>(stream));
    }
  }

  void enqueue_lift(const Request& request, float* device_poses, void* stream) override {
    const Gpu::Current current(gpu);
    for (std::size_t first = 0; first < request.people;) {
      KernelArguments arguments = lift_launches_->next(request, first, max_batch);
      arguments.constants = constants_;
      arguments.poses = device_address(device_poses) + first * outputs.pose_bytes;
      kernel_->launch(arguments, static_cast<CUstream>(stream));
      first += arguments.batch;
    }
  }

 private:
  void launch_from_host(std::size_t batch) override {
    if (gpu.integrated || batch <= kMappedBatch) {
      launch(inputs.mapped, batch, outputs.mapped, gpu.stream);
    } else {
      GpuRunner::launch_from_host(batch);
    }
  }

  void launch_on_buffers(std::size_t batch, CUstream stream) override {
    launch(inputs.device, batch, outputs.device, stream);
  }

  void launch(CUdeviceptr from, std::size_t batch, CUdeviceptr to, CUstream stream) const {
    kernel_->launch({from, to, constants_, static_cast<std::uint32_t>(batch)}, stream);
  }

  // These are made while the GPU's context is current.
  CUdeviceptr constants_ = 0;
  std::optional<LiftLaunches> lift_launches_;
  std::optional<GpuKernel> kernel_;
};

}  // namespace

std::unique_ptr<Runner> open_fused(const Bundle& bundle, const Artifact& artifact, unsigned) {
  return std::make_unique<FusedRunner>(bundle, artifact);
}

}  // namespace graformer
