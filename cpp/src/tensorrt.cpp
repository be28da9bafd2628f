// TensorRT 10.3 to 11. Where the bundle's engine does not fit this machine, one is built from its graph and cached.
#include <NvInfer.h>
#include <NvOnnxParser.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <map>
#include <mutex>
#include <random>

#include "engine_identity.hpp"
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
  config->clearFlag(trt::BuilderFlag::kTF32);  // its 10-bit mantissa would spend FP32's whole budget
  trt::IOptimizationProfile* profile = builder->createOptimizationProfile();  // the builder owns it
  using Which = trt::OptProfileSelector;
  profile->setDimensions(kInput, Which::kMIN, shape(1, bundle.joints()));
  profile->setDimensions(kInput, Which::kOPT, shape(std::min(kOptimalBatch, bundle.max_batch), bundle.joints()));
  profile->setDimensions(kInput, Which::kMAX, shape(bundle.max_batch, bundle.joints()));
  config->addOptimizationProfile(profile);
  const auto plan = own(builder->buildSerializedNetwork(*network, *config), "build the engine");
  return {static_cast<const char*>(plan->data()), plan->size()};
}

// The folder that Python uses, so that either language loads an engine that the other built.
fs::path cache_directory() {
  const auto setting = [](const char* name) {
    const char* value = std::getenv(name);
    return fs::path(value != nullptr ? value : "");
  };
  if (!setting("GFDEPLOY_CACHE").empty()) return setting("GFDEPLOY_CACHE");
#ifdef _WIN32
  return setting("LOCALAPPDATA") / "gfdeploy" / "gfdeploy" / "Cache";
#else
  if (!setting("XDG_CACHE_HOME").empty()) return setting("XDG_CACHE_HOME") / "gfdeploy";
  return setting("HOME") / ".cache" / "gfdeploy";
#endif
}

// A cached engine follows its own SHA-256, since TensorRT trusts what it is given. Empty if there is no sound one.
std::string read_cached_plan(const fs::path& path) {
  if (!std::ifstream(path)) return "";
  const std::string cached = read_file(path);
  const std::string plan = cached.substr(std::min(kDigestBytes, cached.size()));
  if (cached.substr(0, kDigestBytes) != sha256_hex(plan)) return "";
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);  // Python drops entries that lie idle
  return plan;
}

// A cache that cannot be written only costs time.
void write_cached_plan(const fs::path& path, const std::string& plan) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  const std::string unique = text(std::hex, std::setfill('0'), std::setw(8), std::random_device()());
  const fs::path draft = path.parent_path() / (".draft-" + unique);
  std::ofstream file(draft, std::ios::binary);
  file << sha256_hex(plan) << plan;
  file.close();
  if (file) fs::rename(draft, path, ignored);
  fs::remove(draft, ignored);
}

// The first that TensorRT takes, of the bundle's engine, the cache's, and a new one from the graph. Another build of
// the same release may refuse a plan. Null if it takes none.
trt::ICudaEngine* load_engine(trt::IRuntime& runtime, const Bundle& bundle, const Artifact& artifact, const Gpu& gpu) {
  const auto load = [&](const std::string& plan) {
    return plan.empty() ? nullptr : runtime.deserializeCudaEngine(plan.data(), plan.size());
  };
  const std::string here =
      engine_identity(getInferLibMajorVersion(), getInferLibMinorVersion(), getInferLibPatchVersion(), gpu);
  if (artifact.built_for == here) {
    if (trt::ICudaEngine* engine = load(bundle.file(artifact.file))) return engine;
  }
  const std::string graph_name = "model." + artifact.precision + ".onnx";
  if (!bundle.has_file(graph_name)) {
    fail(artifact.file, " is for ", artifact.built_for, ", and there is no graph to build it anew for ", here);
  }
  const std::string graph = bundle.file(graph_name);
  const fs::path path = cache_directory() / "engines" / sha256_hex(text(here, " ", bundle.max_batch, " ") + graph);
  if (trt::ICudaEngine* engine = load(read_cached_plan(path))) return engine;
  std::clog << "Building an engine for " << here << ", once; the bundle has none for it.\n";
  const std::string plan = build_engine(bundle, graph);
  write_cached_plan(path, plan);
  return load(plan);
}

// A captured graph is tied to its context's shapes, and TensorRT sets a shape up on its first run, which cannot be
// captured. So each batch size has a context, which is run once here.
class EngineRunner final : public BufferedRunner {
 public:
  // The base class finds the driver first; without one, TensorRT crashes the process.
  EngineRunner(const Bundle& bundle, const Artifact& source) : BufferedRunner(bundle, source) {
    const Gpu::Current current(gpu);
    trt::IRuntime* runtime = keep(trt::createInferRuntime(logger()), "start");
    trt::ICudaEngine* engine = keep(load_engine(*runtime, bundle, source, gpu), "load the engine");
    const std::int64_t workspace_bytes = engine->getDeviceMemorySizeV2();
    const CUdeviceptr workspace = gpu.allocate(static_cast<std::size_t>(workspace_bytes));
    for (const std::size_t batch : graph_batches()) {
      const auto shared_workspace = trt::ExecutionContextAllocationStrategy::kUSER_MANAGED;
      trt::IExecutionContext* context = keep(engine->createExecutionContext(shared_workspace), "create a context");
      context->setDeviceMemoryV2(pointer_to(workspace), workspace_bytes);
      logger().expect(context->setInputShape(kInput, shape(batch, bundle.joints())), "take the batch");
      logger().expect(context->setTensorAddress(kInput, pointer_to(inputs.device)), "take the input's address");
      logger().expect(context->setTensorAddress(kOutput, pointer_to(outputs.device)), "take the output's address");
      contexts_[batch] = context;
      launch_kernels(batch, gpu.stream);
      GRAFORMER_CUDA(cuStreamSynchronize, gpu.stream);
    }
    capture_graphs();
  }

 private:
  static void* pointer_to(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

  template <typename T>
  T* keep(T* made, const char* action) {
    logger().expect(made != nullptr, action);
    gpu.on_release([made] { delete made; });
    return made;
  }

  void launch_kernels(std::size_t batch, CUstream stream) override {
    logger().expect(contexts_.at(batch)->enqueueV3(stream), "run the engine");
  }

  std::map<std::size_t, trt::IExecutionContext*> contexts_;
};

}  // namespace

std::unique_ptr<Runner> open_tensorrt(const Bundle& bundle, const Artifact& artifact, unsigned) {
  return std::make_unique<EngineRunner>(bundle, artifact);
}

}  // namespace graformer
