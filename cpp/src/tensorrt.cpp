// TensorRT 10.3 to 11. Where the bundle's engine does not fit this machine, one is built from its graph and cached.
#include <NvInfer.h>
#include <NvOnnxParser.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>
#include <mutex>

#include "files.hpp"
#include "gpu_runner.hpp"
#include "sha256.hpp"

static_assert(NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= 1003, "TensorRT 10.3 (JetPack 6.1) or later is needed");

namespace graformer {
namespace {

namespace fs = std::filesystem;
namespace trt = nvinfer1;
constexpr const char* kInput = "keypoints";
constexpr const char* kOutput = "poses";
constexpr std::size_t kOptimalBatch = 64;
constexpr std::size_t kDigestBytes = 64;

// TensorRT keeps the first logger it is given for the life of the process, and calls it from any thread.
class Logger final : public trt::ILogger {
 public:
  void log(Severity severity, const char* message) noexcept override {
    const std::lock_guard lock(turn_);
    if (severity <= Severity::kERROR) last_error_ = message;
  }

  void expect(bool succeeded, const char* action) {
    if (succeeded) return;
    const std::lock_guard lock(turn_);
    fail("TensorRT could not ", action, ": ", last_error_);
  }

 private:
  std::mutex turn_;
  std::string last_error_ = "it gave no reason";
};

Logger& logger() {
  static auto* const instance = new Logger;
  return *instance;
}

template <typename T>
std::unique_ptr<T> own(T* made, const char* action) {
  logger().expect(made != nullptr, action);
  return std::unique_ptr<T>(made);
}

trt::Dims3 shape(std::size_t batch, std::size_t joints) {
  return {static_cast<std::int64_t>(batch), static_cast<std::int64_t>(joints), 2};
}

std::string build_engine(const Bundle& bundle, const std::string& graph) {
  const auto builder = own(trt::createInferBuilder(logger()), "start its builder");
#if NV_TENSORRT_MAJOR < 11
  const auto strongly_typed = 1U << static_cast<unsigned>(trt::NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);
#else
  const auto strongly_typed = 0U;  // every network is
#endif
  const auto network = own(builder->createNetworkV2(strongly_typed), "create a network");
  const auto parser = own(nvonnxparser::createParser(*network, logger()), "start its parser");
  logger().expect(parser->parse(graph.data(), graph.size()), "parse the graph");
  const auto config = own(builder->createBuilderConfig(), "configure a build");
  config->clearFlag(trt::BuilderFlag::kTF32);  // its 10-bit products would spend FP32's whole budget
  trt::IOptimizationProfile* profile = builder->createOptimizationProfile();  // the builder owns it
  using Which = trt::OptProfileSelector;
  profile->setDimensions(kInput, Which::kMIN, shape(1, bundle.joints()));
  profile->setDimensions(kInput, Which::kOPT, shape(std::min(kOptimalBatch, bundle.max_batch), bundle.joints()));
  profile->setDimensions(kInput, Which::kMAX, shape(bundle.max_batch, bundle.joints()));
  config->addOptimizationProfile(profile);
  const auto plan = own(builder->buildSerializedNetwork(*network, *config), "build the engine");
  return {static_cast<const char*>(plan->data()), plan->size()};
}

fs::path cache_directory() {
  if (const char* ours = std::getenv("GFDEPLOY_CACHE")) return ours;
  if (const char* shared = std::getenv("XDG_CACHE_HOME")) return fs::path(shared) / "gfdeploy";
  const char* home = std::getenv("HOME");
  return fs::path(home != nullptr ? home : ".") / ".cache" / "gfdeploy";
}

// A cached engine follows its own SHA-256, since TensorRT trusts what it is given. Empty if there is no sound one.
std::string read_cached_engine(const fs::path& path) {
  if (access(path.c_str(), R_OK) != 0) return "";
  const std::string cached = read_file(path);
  const std::string engine = cached.substr(std::min(kDigestBytes, cached.size()));
  return cached.substr(0, kDigestBytes) == sha256_hex(engine) ? engine : "";
}

// A cache that cannot be written only costs time.
void write_cached_engine(const fs::path& path, const std::string& engine) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  const fs::path draft = text(path.string(), ".", getpid());
  std::ofstream file(draft, std::ios::binary);
  file << sha256_hex(engine) << engine;
  file.close();
  if (file) fs::rename(draft, path, ignored);
  fs::remove(draft, ignored);
}

std::string graph_name(const std::string& precision) { return "model." + precision + ".onnx"; }

// The bundle's engine if it is for this GPU and TensorRT, else one from the cache, built on first use.
std::string fitting_engine(const Bundle& bundle, const Artifact& artifact, const std::string& gpu_name) {
  const std::string release =
      text("TensorRT ", getInferLibMajorVersion(), ".", getInferLibMinorVersion(), ".", getInferLibPatchVersion());
  const std::string platform = text(release, ".", getInferLibBuildVersion(), " on ", gpu_name);
  if (artifact.built_for == platform || artifact.built_for == text(release, " on ", gpu_name)) {
    return bundle.file(artifact.file);
  }
  if (!bundle.has_file(graph_name(artifact.precision))) {
    fail("the bundle's engine is for ", artifact.built_for, ", and it holds no graph to build one for ", platform);
  }
  const std::string graph = bundle.file(graph_name(artifact.precision));
  const fs::path path = cache_directory() / "engines" / sha256_hex(text(platform, " ", bundle.max_batch, " ") + graph);
  std::string engine = read_cached_engine(path);
  if (engine.empty()) {
    std::clog << "Building an engine for " << platform << ", once; the bundle has none for it.\n";
    engine = build_engine(bundle, graph);
    write_cached_engine(path, engine);
  }
  return engine;
}

// The batch sizes that have a context: the numbers of three significant bits, up to the largest batch.
std::vector<std::size_t> context_sizes(std::size_t max_batch) {
  std::vector<std::size_t> sizes;
  std::size_t step = 1;
  for (std::size_t size = 1; size < max_batch; size += step) {
    sizes.push_back(size);
    if (size == 8 * step) step *= 2;
  }
  sizes.push_back(max_batch);
  return sizes;
}

// A captured graph is tied to its context's shapes, and TensorRT sets a shape up on its first run, which cannot be
// captured. So every context is made and run once here, and a batch takes the smallest that holds it.
class EngineRunner final : public BufferedRunner {
 public:
  // The base class finds the driver first; without one, TensorRT crashes the process.
  EngineRunner(const Bundle& bundle, const Artifact& source) : BufferedRunner(bundle, source) {
    const Gpu::Current current(gpu);
    const std::string plan = fitting_engine(bundle, source, gpu.name);
    trt::IRuntime* runtime = keep(trt::createInferRuntime(logger()), "start");
    trt::ICudaEngine* engine = keep(runtime->deserializeCudaEngine(plan.data(), plan.size()), "load the engine");
    const std::int64_t workspace_bytes = engine->getDeviceMemorySizeV2();
    const CUdeviceptr workspace = gpu.allocate(static_cast<std::size_t>(workspace_bytes));
    for (const std::size_t size : context_sizes(bundle.max_batch)) {
      const auto shared_workspace = trt::ExecutionContextAllocationStrategy::kUSER_MANAGED;
      trt::IExecutionContext* context = keep(engine->createExecutionContext(shared_workspace), "create a context");
      context->setDeviceMemoryV2(pointer_to(workspace), workspace_bytes);
      logger().expect(context->setInputShape(kInput, shape(size, bundle.joints())), "take the batch");
      logger().expect(context->setTensorAddress(kInput, pointer_to(inputs.device)), "take the input's address");
      logger().expect(context->setTensorAddress(kOutput, pointer_to(outputs.device)), "take the output's address");
      contexts_[size] = context;
      launch_on_buffers(size, gpu.stream);
      GRAFORMER_CUDA(cuStreamSynchronize, gpu.stream);
    }
  }

 private:
  static void* pointer_to(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

  template <typename T>
  T* keep(T* made, const char* action) {
    logger().expect(made != nullptr, action);
    gpu.on_release([made] { delete made; });
    return made;
  }

  void launch_on_buffers(std::size_t batch, CUstream stream) override {
    trt::IExecutionContext* context = contexts_.lower_bound(batch)->second;
    logger().expect(context->enqueueV3(stream), "run the engine");
  }

  std::map<std::size_t, trt::IExecutionContext*> contexts_;
};

}  // namespace

std::unique_ptr<Runner> open_tensorrt(const Bundle& bundle, const Artifact& artifact, unsigned) {
  return std::make_unique<EngineRunner>(bundle, artifact);
}

}  // namespace graformer
