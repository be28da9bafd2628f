// The bundle's FP32 TorchScript file, on the CPU.
#include <ATen/ops/from_blob.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/serialization/import.h>

#include <algorithm>
#include <sstream>

#include "runner.hpp"

namespace graformer {
namespace {

constexpr std::size_t kChunk = 64;  // poses whose activations stay in a core's cache

template <typename Action>
auto guarded(Action action) {
  try {
    return action();
  } catch (const std::exception& error) {
    const std::string message = error.what();
    throw Error("LibTorch: " + message.substr(0, message.find('\n')));
  }
}

class TorchRunner final : public Runner {
 public:
  TorchRunner(const Bundle& bundle, const Artifact& source)
      : Runner(source, kChunk), joints_(static_cast<std::int64_t>(bundle.joints())) {
    std::istringstream file(bundle.file(source.file));
    module_ = guarded([&] { return torch::jit::load(file, at::kCPU); });
  }

  void run(const float* inputs, std::size_t batch, float* poses) override {
    guarded([&] {
      const c10::InferenceMode inference;
      const torch::jit::GraphOptimizerEnabledGuard optimise(false);  // or each new batch size compiles again
      const auto count = static_cast<std::int64_t>(batch);
      const at::Tensor result = module_.forward({at::from_blob(const_cast<float*>(inputs), {count, joints_, 2})}).toTensor();
      at::from_blob(poses, {count, joints_, 3}).copy_(result);
    });
  }

 private:
  std::int64_t joints_;
  torch::jit::Module module_;
};

}  // namespace

std::unique_ptr<Runner> open_libtorch(const Bundle& bundle) {
  const Artifact* artifact = bundle.find("torchscript", "fp32");
  if (artifact == nullptr) throw Error("the bundle holds no TorchScript; compile with --target torchscript");
  return std::make_unique<TorchRunner>(bundle, *artifact);
}

}  // namespace graformer
