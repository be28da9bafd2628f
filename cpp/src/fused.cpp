// The fused kernel, launched through the CUDA driver.
#include <algorithm>
#include <cstdint>

#include "gpu.hpp"

namespace graformer {
namespace {

constexpr std::size_t kMaxBatch = 16384;

class FusedRunner final : public GpuRunner {
 public:
  FusedRunner(const Bundle& bundle, const Artifact& source) : GpuRunner(source, kMaxBatch, bundle.joints(), true) {
    const Gpu::Current current(gpu);
    const std::string& constants = bundle.file(source.file);
    const CUdeviceptr base = gpu.allocate(constants.size());
    GRAFORMER_CUDA(cuMemcpyHtoD, base, constants.data(), constants.size());
    GRAFORMER_CUDA(cuStreamSynchronize, nullptr);  // other streams do not wait for that copy
    for (const Kernel& kernel : kernels_for(source.kernels, gpu.arch)) {
      CUmodule module = nullptr;
      GRAFORMER_CUDA(cuModuleLoadData, &module, bundle.file(kernel.file).data());
      gpu.on_release([module] { GRAFORMER_DRIVER(cuModuleUnload)(module); });
      Loaded& loaded = loaded_.emplace_back(Loaded{kernel, nullptr, {0, 0}, {}});
      GRAFORMER_CUDA(cuModuleGetFunction, &loaded.function, module, kernel.entry.c_str());
      GRAFORMER_CUDA(cuFuncSetAttribute, loaded.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                     static_cast<int>(kernel.shared_bytes));
      for (const std::size_t offset : kernel.offsets) loaded.values.push_back(base + offset);
      loaded.values.resize(loaded.values.size() + 1 + kernel.null_pointers);
    }
    for (Loaded& loaded : loaded_) {
      for (std::uint64_t& value : loaded.values) loaded.addresses.push_back(&value);
    }
  }

 private:
  struct Loaded {
    Kernel kernel;
    CUfunction function;
    std::vector<std::uint64_t> values;  // a slot for each argument; the batch is the low half of its own
    std::vector<void*> addresses;
  };

  // The narrowest kernel that covers the batch in one wave; past that the widest, which reads the weights least.
  void launch(CUdeviceptr inputs, std::size_t batch, CUdeviceptr poses, CUstream stream) override {
    const auto covers = [&](const Loaded& loaded) { return batch <= loaded.kernel.poses * gpu.multiprocessors; };
    auto& [kernel, function, values, addresses] = *std::find_if(loaded_.begin(), loaded_.end() - 1, covers);
    values[0] = inputs, values[1] = poses, values[2 + kernel.offsets.size()] = batch;
    const auto blocks = static_cast<unsigned>((batch + kernel.poses - 1) / kernel.poses);
    GRAFORMER_CUDA(cuLaunchKernel, function, blocks, 1, 1, kernel.threads, 1, 1, kernel.shared_bytes, stream,
                   addresses.data(), nullptr);
  }

  std::vector<Loaded> loaded_;
};

}  // namespace

std::unique_ptr<Runner> open_fused(const Bundle& bundle) {
  const Artifact* artifact = bundle.find("fused", "fp16");
  if (artifact == nullptr) throw Error("the bundle holds no fused kernel; compile with --precision fp16 --target fused");
  return std::make_unique<FusedRunner>(bundle, *artifact);
}

}  // namespace graformer
