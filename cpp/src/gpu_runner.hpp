// What the fused and TensorRT backends share: buffers for poses on the host, and the order of work on them.
#pragma once

#include <map>
#include <optional>

#include "gpu_kernel.hpp"
#include "runner.hpp"

namespace graformer {

class GpuRunner : public DeviceRunner {
 public:
  void run(const float* host_inputs, std::size_t batch, float* host_poses) final;

 protected:
  // Room for the largest batch. `host` and `mapped` are the same pinned memory, and `device` is the GPU's own.
  struct Buffer {
    std::size_t pose_bytes;
    void* host = nullptr;
    CUdeviceptr mapped = 0, device = 0;
  };

  GpuRunner(const Artifact& source, std::size_t joints, std::size_t most);

  // Queues the network from `inputs.host` to `outputs.host` on the GPU's own stream.
  // By default the poses are copied to the device's buffers and back.
  virtual void launch_from_host(std::size_t batch);

  // Queues the network from `inputs.device` to `outputs.device`.
  virtual void launch_on_buffers(std::size_t batch, CUstream stream) = 0;

  Gpu gpu;
  const std::size_t max_batch;
  Buffer inputs, outputs;
};

// For a network that runs only between the device's buffers, as an engine does. Every call goes through them, whatever
// its stream, so each waits for the one before. The network's many kernels are replayed from a CUDA graph, between one
// of the bundle's kernels for pre-processing and one for post-processing.
class BufferedRunner : public GpuRunner {
 public:
  ~BufferedRunner() override;

  void enqueue(const float* device_inputs, std::size_t batch, float* device_poses, void* stream) final;
  void enqueue_lift(const Request& request, float* device_poses, void* stream) final;

 protected:
  BufferedRunner(const Bundle& bundle, const Artifact& source);

  // The numbers of three significant bits, up to the largest batch. A batch runs at the smallest that holds it.
  std::vector<std::size_t> graph_batches() const;

  // Queues the network's kernels for one of `graph_batches`, from `inputs.device` to `outputs.device`.
  virtual void launch_kernels(std::size_t batch, CUstream stream) = 0;

  // Call this last in the constructor, with the GPU current.
  void capture_graphs();

 private:
  struct PrePost {
    LiftLaunches launches;
    GpuKernel before, after;
  };

  void launch_from_host(std::size_t batch) final;
  void launch_on_buffers(std::size_t batch, CUstream stream) final;
  CUgraphExec capture(std::size_t batch);

  CUevent buffers_free_ = nullptr;
  std::optional<PrePost> pre_post_;
  std::map<std::size_t, CUgraphExec> graphs_;  // by batch; null where there is no capture
};

}  // namespace graformer
