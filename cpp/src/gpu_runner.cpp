#include "gpu_runner.hpp"

#include <algorithm>
#include <cstring>

#include "messages.hpp"

namespace graformer {
namespace {

constexpr const char* kPrePostFile = "lift.sm_75.ptx";
constexpr unsigned kPrePostArch = 75;
constexpr unsigned kPrePostPoses = 8;  // in a thread block

Kernel pre_post_kernel(const char* entry) {
  return {kPrePostFile, entry, kPrePostArch, kPrePostPoses, kPrePostPoses * kWarp};
}

// Whether what is queued on the stream goes into a CUDA graph instead of running.
bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  GRAFORMER_CUDA(cuStreamIsCapturing, stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

// While one lives, the buffers belong to the work that is queued on this stream. That work waits for the turn before,
// and the next turn waits for it, even if an error cut it short.
// A caller's graph cannot wait for an event from outside it, so a caller who captures must order the launches.
class BufferTurn {
 public:
  BufferTurn(CUevent buffers_free, CUstream stream)
      : buffers_free_(buffers_free), stream_(stream), is_captured_(is_capturing(stream)) {
    if (!is_captured_) GRAFORMER_CUDA(cuStreamWaitEvent, stream_, buffers_free_, 0);
  }
  BufferTurn(const BufferTurn&) = delete;
  BufferTurn& operator=(const BufferTurn&) = delete;
  ~BufferTurn() {
    if (!is_captured_) GRAFORMER_DRIVER(cuEventRecord)(buffers_free_, stream_);
  }

 private:
  const CUevent buffers_free_;
  const CUstream stream_;
  const bool is_captured_;
};

}  // namespace

GpuRunner::GpuRunner(const Artifact& source, std::size_t joints, std::size_t most)
    : DeviceRunner(source), max_batch(most), inputs{joints * 2 * sizeof(float)}, outputs{joints * 3 * sizeof(float)} {
  const Gpu::Current current(gpu);
  for (Buffer* buffer : {&inputs, &outputs}) {
    const std::size_t bytes = max_batch * buffer->pose_bytes;
    GRAFORMER_CUDA(cuMemHostAlloc, &buffer->host, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
    gpu.on_release([host = buffer->host] { GRAFORMER_DRIVER(cuMemFreeHost)(host); });
    GRAFORMER_CUDA(cuMemHostGetDevicePointer, &buffer->mapped, buffer->host, 0);
    buffer->device = gpu.allocate(bytes);
    GRAFORMER_CUDA(cuMemsetD8Async, buffer->device, 0, bytes, gpu.stream);  // an engine also runs rows past the batch
  }
  GRAFORMER_CUDA(cuStreamSynchronize, gpu.stream);
}

void GpuRunner::run(const float* host_inputs, std::size_t batch, float* host_poses) {
  const Gpu::Current current(gpu);
  const auto* from = reinterpret_cast<const char*>(host_inputs);
  auto* to = reinterpret_cast<char*>(host_poses);
  for (std::size_t first = 0; first < batch; first += max_batch) {
    const std::size_t count = std::min(max_batch, batch - first);
    std::memcpy(inputs.host, from + first * inputs.pose_bytes, count * inputs.pose_bytes);
    launch_from_host(count);
    GRAFORMER_CUDA(cuStreamSynchronize, gpu.stream);
    std::memcpy(to + first * outputs.pose_bytes, outputs.host, count * outputs.pose_bytes);
  }
}

void GpuRunner::launch_from_host(std::size_t batch) {
  GRAFORMER_CUDA(cuMemcpyHtoDAsync, inputs.device, inputs.host, batch * inputs.pose_bytes, gpu.stream);
  launch_on_buffers(batch, gpu.stream);
  GRAFORMER_CUDA(cuMemcpyDtoHAsync, outputs.host, outputs.device, batch * outputs.pose_bytes, gpu.stream);
}

BufferedRunner::BufferedRunner(const Bundle& bundle, const Artifact& source)
    : GpuRunner(source, bundle.joints(), bundle.max_batch) {
  const Gpu::Current current(gpu);
  for (const std::size_t batch : graph_batches()) graphs_[batch] = nullptr;
  GRAFORMER_CUDA(cuEventCreate, &buffers_free_, CU_EVENT_DISABLE_TIMING);
  gpu.on_release([event = buffers_free_] { GRAFORMER_DRIVER(cuEventDestroy)(event); });
  if (bundle.has_file(kPrePostFile) && gpu.arch >= kPrePostArch) {
    const CUmodule module = gpu.load_module(bundle.file(kPrePostFile));
    const GpuKernel before(gpu, bundle, module, pre_post_kernel("lift_before"));
    const GpuKernel after(gpu, bundle, module, pre_post_kernel("lift_after"));
    pre_post_.emplace(PrePost{LiftLaunches(gpu, bundle), before, after});
  }
}

// A caller's stream may still be running the network, which is released next.
BufferedRunner::~BufferedRunner() {
  gpu.on_release([event = buffers_free_] { GRAFORMER_DRIVER(cuEventSynchronize)(event); });
}

std::vector<std::size_t> BufferedRunner::graph_batches() const {
  std::vector<std::size_t> batches;
  std::size_t step = 1;
  for (std::size_t batch = 1; batch < max_batch; batch += step) {
    batches.push_back(batch);
    if (batch == 8 * step) step *= 2;
  }
  batches.push_back(max_batch);
  return batches;
}

void BufferedRunner::capture_graphs() {
  for (auto& [batch, graph] : graphs_) graph = capture(batch);
}

// Null if the kernels cannot be captured, or another thread spoiled the capture by waiting for the whole GPU.
CUgraphExec BufferedRunner::capture(std::size_t batch) {
  GRAFORMER_CUDA(cuStreamBeginCapture, gpu.stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  bool complete = true;
  try {
    launch_kernels(batch, gpu.stream);
  } catch (const Error&) {
    complete = false;
  }
  CUgraph graph = nullptr;
  if (GRAFORMER_DRIVER(cuStreamEndCapture)(gpu.stream, &graph) != CUDA_SUCCESS) return nullptr;
  gpu.on_release([graph] { GRAFORMER_DRIVER(cuGraphDestroy)(graph); });
  if (!complete) return nullptr;
  CUgraphExec executable = nullptr;
  GRAFORMER_CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0);
  gpu.on_release([executable] { GRAFORMER_DRIVER(cuGraphExecDestroy)(executable); });
  return executable;
}

// A caller's graph takes the kernels themselves.
void BufferedRunner::launch_on_buffers(std::size_t batch, CUstream stream) {
  const auto& [graph_batch, graph] = *graphs_.lower_bound(batch);
  if (graph == nullptr || is_capturing(stream)) {
    launch_kernels(graph_batch, stream);
  } else {
    GRAFORMER_CUDA(cuGraphLaunch, graph, stream);
  }
}

void BufferedRunner::launch_from_host(std::size_t batch) {
  const BufferTurn turn(buffers_free_, gpu.stream);
  GpuRunner::launch_from_host(batch);
}

void BufferedRunner::enqueue(const float* device_inputs, std::size_t batch, float* device_poses, void* handle) {
  const Gpu::Current current(gpu);
  const auto stream = static_cast<CUstream>(handle);
  const BufferTurn turn(buffers_free_, stream);
  for (std::size_t first = 0; first < batch; first += max_batch) {
    const std::size_t count = std::min(max_batch, batch - first);
    const CUdeviceptr from = device_address(device_inputs) + first * inputs.pose_bytes;
    const CUdeviceptr to = device_address(device_poses) + first * outputs.pose_bytes;
    GRAFORMER_CUDA(cuMemcpyDtoDAsync, inputs.device, from, count * inputs.pose_bytes, stream);
    launch_on_buffers(count, stream);
    GRAFORMER_CUDA(cuMemcpyDtoDAsync, to, outputs.device, count * outputs.pose_bytes, stream);
  }
}

void BufferedRunner::enqueue_lift(const Request& request, float* device_poses, void* handle) {
  if (gpu.arch < kPrePostArch) fail("lifting on the GPU needs sm_", kPrePostArch, " or later, not sm_", gpu.arch);
  if (!pre_post_) fail("this bundle cannot lift on the GPU; compile it again with --target tensorrt");
  const Gpu::Current current(gpu);
  const auto stream = static_cast<CUstream>(handle);
  const BufferTurn turn(buffers_free_, stream);
  for (std::size_t first = 0; first < request.people;) {
    KernelArguments arguments = pre_post_->launches.next(request, first, max_batch);
    arguments.poses = inputs.device;
    pre_post_->before.launch(arguments, stream);
    launch_on_buffers(arguments.batch, stream);
    arguments.constants = outputs.device;
    arguments.poses = device_address(device_poses) + first * outputs.pose_bytes;
    pre_post_->after.launch(arguments, stream);
    first += arguments.batch;
  }
}

}  // namespace graformer
