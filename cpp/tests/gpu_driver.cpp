// Lets the Python tests call the library on device memory.   gpu_driver command=NAME SETTING=VALUE...
#include <map>
#include <thread>

#include "../src/engine_identity.hpp"
#include "../src/gpu_runner.hpp"
#include "exchange.hpp"

namespace {

using namespace graformer;

// The fused kernel as a bare network on fixed addresses, so that it goes through the buffers, the CUDA graphs and the
// pre- and post-processing that an engine does. This tests that layer of ours, and says nothing of TensorRT.
class BufferedFusedKernel final : public BufferedRunner {
 public:
  BufferedFusedKernel(const Bundle& bundle, const Artifact& source) : BufferedRunner(bundle, source) {
    const Gpu::Current current(gpu);
    const Kernel& oldest = source.kernels.front();
    constants_ = gpu.upload(bundle.file(source.file));
    kernel_.emplace(gpu, bundle, gpu.load_module(bundle.file(oldest.file)), oldest);
    capture_graphs();
  }

  Floats launched_batches;

 private:
  void launch_kernels(std::size_t batch, CUstream stream) override {
    launched_batches.push_back(static_cast<float>(batch));
    kernel_->launch({inputs.device, outputs.device, constants_, static_cast<std::uint32_t>(batch)}, stream);
  }

  CUdeviceptr constants_ = 0;
  std::optional<GpuKernel> kernel_;
};

// A Lifter's device calls, or with backend=buffered those of the runner above, on a bundle with only the fused kernel.
class Subject {
 public:
  explicit Subject(const Settings& settings) : bundle(settings.text("bundle")) {
    if (settings.text("backend") == "buffered") {
      buffered_.emplace(bundle, bundle.artifacts.at(0));
    } else {
      lifter_ = settings.lifter();
    }
  }

  void run(const float* inputs, std::size_t batch, float* poses) {
    if (lifter_) return lifter_->run(inputs, batch, poses);
    buffered_->run(inputs, batch, poses);
  }

  void enqueue(const float* inputs, std::size_t batch, float* poses, CUstream stream) {
    if (lifter_) return lifter_->enqueue(inputs, batch, poses, stream);
    buffered_->enqueue(inputs, batch, poses, stream);
  }

  void enqueue_lift(const float* pixels, std::size_t people, const Input& input, float* poses, CUstream stream,
                    const DeviceInput& device_input) {
    if (lifter_) return lifter_->enqueue_lift(pixels, people, input, poses, stream, device_input);
    buffered_->enqueue_lift(Request(bundle, pixels, people, input, device_input), poses, stream);
  }

  // The batch of each launch that was captured or made directly. A graph's replays are not among them.
  Floats launched_batches() const { return buffered_ ? buffered_->launched_batches : Floats(); }

  const Bundle bundle;

 private:
  std::optional<Lifter> lifter_;
  std::optional<BufferedFusedKernel> buffered_;
};

// The application's side: its context, stream and memory.
class Application {
 public:
  template <typename Element>
  Element* upload(const std::vector<Element>& values) {
    if (values.empty()) return nullptr;
    const auto* bytes = reinterpret_cast<const char*>(values.data());
    return reinterpret_cast<Element*>(gpu.upload({bytes, values.size() * sizeof(Element)}));
  }

  void save(const std::string& name, const float* device_values, std::size_t count, CUstream stream) {
    Floats values(count);
    GRAFORMER_CUDA(cuMemcpyDtoHAsync, values.data(), device_address(device_values), count * sizeof(float), stream);
    GRAFORMER_CUDA(cuStreamSynchronize, stream);
    write_array(name, values);
  }

  // Captures `work` in a graph, prints how many nodes that has, and launches it.
  template <typename Work>
  void replay(Work work) {
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    std::size_t nodes = 0;
    GRAFORMER_CUDA(cuStreamBeginCapture, gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    work();
    GRAFORMER_CUDA(cuStreamEndCapture, gpu.stream, &graph);
    GRAFORMER_CUDA(cuGraphGetNodes, graph, nullptr, &nodes);
    GRAFORMER_CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0);
    GRAFORMER_CUDA(cuGraphLaunch, executable, gpu.stream);
    std::printf("%zu\n", nodes);
  }

  Gpu gpu;

 private:
  const Gpu::Current current_{gpu};
};

// The first half of the batch on one stream, the rest on another, and then all of it from the host.
void enqueue(const Settings& settings) {
  Subject subject(settings);
  Application application;
  Gpu other;
  const Floats inputs = read_array("inputs");
  const std::size_t joints = subject.bundle.joints();
  const std::size_t batch = inputs.size() / (2 * joints);
  const std::size_t half = batch / 2;
  Floats poses(batch * joints * 3);
  const float* device_inputs = application.upload(inputs);
  float* device_poses = application.upload(poses);

  subject.enqueue(device_inputs, half, device_poses, other.stream);
  subject.enqueue(device_inputs + half * joints * 2, batch - half, device_poses + half * joints * 3,
                  application.gpu.stream);
  subject.run(inputs.data(), batch, poses.data());
  write_array("host_poses", poses);
  GRAFORMER_CUDA(cuStreamSynchronize, other.stream);
  application.save("poses", device_poses, poses.size(), application.gpu.stream);
  write_array("launched_batches", subject.launched_batches());
}

// Two calls on a stream that nobody waits for. Each one's poses are read after the next call, which is on another
// stream or from the host. With `surplus`, the first call fails when it comes to that many poses that are not there.
void take_turns(const Settings& settings) {
  Subject subject(settings);
  Application application;
  Gpu other;
  const Floats inputs = read_array("inputs");
  const std::size_t batch = inputs.size() / (2 * subject.bundle.joints());
  Floats poses(batch * subject.bundle.joints() * 3);
  const float* device_inputs = application.upload(inputs);
  float* first = application.upload(poses);
  float* second = application.upload(poses);
  float* spare = application.upload(poses);

  try {
    subject.enqueue(device_inputs, batch + settings.count("surplus"), first, other.stream);
  } catch (const Error& error) {
    std::puts(error.what());
  }
  subject.enqueue(device_inputs, batch, spare, application.gpu.stream);
  application.save("before_a_stream", first, poses.size(), application.gpu.stream);

  subject.enqueue(device_inputs, batch, second, other.stream);
  subject.run(inputs.data(), batch, poses.data());
  application.save("before_the_host", second, poses.size(), application.gpu.stream);
}

void identify_engine(const Settings&) { std::fputs(engine_identity(10, 13, 3, Gpu()).c_str(), stdout); }

// Once on a stream, and once from a graph.
void enqueue_lift(const Settings& settings) {
  Subject subject(settings);
  Application application;
  const LiftArguments given(settings);
  const float* pixels = application.upload(given.pixels);
  Input input = given.input;
  input.scores = settings.has("scores_at") ? pixels + settings.count("scores_at") : application.upload(given.scores);
  const Floats left = read_array("device_left");
  DeviceInput device_input;
  device_input.cameras = application.upload(read_array("device_cameras"));
  device_input.left = reinterpret_cast<const bool*>(application.upload(std::vector<char>(left.begin(), left.end())));

  const Floats zeros(given.people * subject.bundle.joints() * 3);
  const CUstream stream = application.gpu.stream;
  float* poses = application.upload(zeros);
  float* replayed_poses = application.upload(zeros);
  subject.enqueue_lift(pixels, given.people, input, poses, stream, device_input);
  application.replay([&] { subject.enqueue_lift(pixels, given.people, input, replayed_poses, stream, device_input); });
  application.save("poses", poses, zeros.size(), stream);
  application.save("replayed_poses", replayed_poses, zeros.size(), stream);
}

// Another thread loads, runs and destroys a Lifter while this one captures a graph.
void load_during_capture(const Settings& settings) {
  Application application;
  const CUdeviceptr memory = application.gpu.allocate(4);
  application.replay([&] {
    GRAFORMER_CUDA(cuMemsetD8Async, memory, 0, 4, application.gpu.stream);
    std::thread([&] { settings.lifter(); }).join();
  });
}

}  // namespace

int main(int argc, char** argv) try {
  const Settings settings(argc, argv);
  const std::map<std::string, void (*)(const Settings&)> commands{
      {"enqueue", enqueue},
      {"take_turns", take_turns},
      {"identify_engine", identify_engine},
      {"enqueue_lift", enqueue_lift},
      {"load_during_capture", load_during_capture},
  };
  commands.at(settings.text("command"))(settings);
} catch (const graformer::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
