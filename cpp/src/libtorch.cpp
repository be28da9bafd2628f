// The bundle's FP32 TorchScript file, on the CPU.
#include <ATen/ops/from_blob.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/serialization/import.h>

#include <algorithm>
#include <sstream>

#include "messages.hpp"
#include "runner.hpp"

namespace graformer {
namespace {

constexpr std::size_t kChunk = 64;  // poses whose activations stay in a core's cache

template <typename Action>
auto guarded(Action action) {
  try {
    return action();
  } catch (const std::exception& error) {
    unavailable("LibTorch: ", first_line(error.what()));
  }
}

class TorchRunner final : public Runner {
 public:
  TorchRunner(const Bundle& bundle, const Artifact& source) : Runner(source), joints_(bundle.joints()) {
    std::istringstream file(bundle.file(source.file));
    module_ = guarded([&] { return torch::jit::load(file, at::kCPU); });
  }

  void run(const float* inputs, std::size_t batch, float* poses) override {
    for (std::size_t first = 0; first < batch; first += kChunk) {
      const std::size_t count = std::min(kChunk, batch - first);
      guarded([&] { run_chunk(inputs + first * joints_ * 2, count, poses + first * joints_ * 3); });
    }
  }

 private:
  void run_chunk(const float* inputs, std::size_t batch, float* poses) {
    const c10::InferenceMode inference;
    const torch::jit::GraphOptimizerEnabledGuard optimise(false);  // or each new batch size compiles again
    const auto count = static_cast<std::int64_t>(batch);
    const auto joints = static_cast<std::int64_t>(joints_);
    const at::Tensor given = at::from_blob(const_cast<float*>(inputs), {count, joints, 2});
    const at::Tensor result = module_.forward({given}).toTensor();
    at::from_blob(poses, {count, joints, 3}).copy_(result);
  }

  std::size_t joints_;
  torch::jit::Module module_;
};

}  // namespace

std::unique_ptr<Runner> open_libtorch(const Bundle& bundle, const Artifact& artifact, unsigned) {
  return std::make_unique<TorchRunner>(bundle, artifact);
}

}  // namespace graformer
