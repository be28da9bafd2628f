// TensorRT 10.3 to 11. Where the bundle's engine does not fit this machine, one is built from its graph and cached.
#include <NvInfer.h>
#include <NvOnnxParser.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <mutex>

#include "gpu.hpp"
#include "sha256.hpp"

static_assert(NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= 1003, "TensorRT 10.3 (JetPack 6.1) or later is needed");

namespace graformer {
namespace {

namespace fs = std::filesystem;
namespace trt = nvinfer1;
constexpr const char *kInput = "keypoints", *kOutput = "poses";
constexpr std::size_t kOptimalBatch = 64, kDigestBytes = 64;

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
    throw Error(std::string("TensorRT could not ") + action + ": " + last_error_);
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

std::string fitting_engine(const Bundle& bundle, const std::string& gpu_name) {
  const std::string release = "TensorRT " + std::to_string(getInferLibMajorVersion()) + "." +
                              std::to_string(getInferLibMinorVersion()) + "." + std::to_string(getInferLibPatchVersion());
  const std::string platform = release + "." + std::to_string(getInferLibBuildVersion()) + " on " + gpu_name;
  const Artifact* shipped = bundle.find("tensorrt", bundle.precision);
  if (shipped != nullptr && (shipped->built_for == platform || shipped->built_for == release + " on " + gpu_name)) {
    return bundle.file(shipped->file);
  }
  const std::string& graph = bundle.file("model." + bundle.precision + ".onnx");
  const std::string key = sha256_hex(platform + " " + std::to_string(bundle.max_batch) + " " + graph);
  const fs::path path = cache_directory() / "engines" / key;
  std::error_code ignored;  // a cache that cannot be used only costs time
  if (fs::is_regular_file(path, ignored) && access(path.c_str(), R_OK) == 0) {
    const std::string cached = read_file(path), engine = cached.substr(std::min(kDigestBytes, cached.size()));
    if (cached.compare(0, kDigestBytes, sha256_hex(engine)) == 0) return engine;  // TensorRT trusts what it is given
  }
  std::clog << "Building an engine for " << platform << ", once; the bundle has none for it.\n";
  const std::string engine = build_engine(bundle, graph);
  const fs::path draft = path.string() + "." + std::to_string(getpid());
  fs::create_directories(path.parent_path(), ignored);
  if ((std::ofstream(draft, std::ios::binary) << sha256_hex(engine) << engine).flush()) fs::rename(draft, path, ignored);
  fs::remove(draft, ignored);
  return engine;
}

class EngineRunner final : public GpuRunner {
 public:
  // The base class finds the driver first; without one, TensorRT crashes the process.
  EngineRunner(const Bundle& bundle, const Artifact& graph)
      : GpuRunner(graph, bundle.max_batch, bundle.joints(), false), joints_(bundle.joints()) {
    const Gpu::Current current(gpu);
    const std::string plan = fitting_engine(bundle, gpu.name);
    trt::IRuntime* runtime = keep(trt::createInferRuntime(logger()), "start");
    trt::ICudaEngine* engine = keep(runtime->deserializeCudaEngine(plan.data(), plan.size()), "load the engine");
    context_ = keep(engine->createExecutionContext(), "create a context");
  }

 private:
  template <typename T>
  T* keep(T* made, const char* action) {
    logger().expect(made != nullptr, action);
    gpu.on_release([made] { delete made; });
    return made;
  }

  void launch(CUdeviceptr inputs, std::size_t batch, CUdeviceptr poses, CUstream stream) override {
    if (batch != batch_) logger().expect(context_->setInputShape(kInput, shape(batch, joints_)), "take the batch");
    batch_ = batch;
    logger().expect(context_->setTensorAddress(kInput, reinterpret_cast<void*>(inputs)) &&
                        context_->setTensorAddress(kOutput, reinterpret_cast<void*>(poses)) && context_->enqueueV3(stream),
                    "run the engine");
  }

  std::size_t joints_, batch_ = 0;
  trt::IExecutionContext* context_ = nullptr;
};

}  // namespace

std::unique_ptr<Runner> open_tensorrt(const Bundle& bundle) {
  const Artifact* graph = bundle.find("onnx", bundle.precision);
  if (graph == nullptr) throw Error("the bundle is damaged: it lists no " + bundle.precision + " graph");
  return std::make_unique<EngineRunner>(bundle, *graph);
}

}  // namespace graformer
