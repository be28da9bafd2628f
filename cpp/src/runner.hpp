// The one interface to every backend. A new backend is a runner, a row in backends.cpp and an option in CMakeLists.txt.
#pragma once

#include <memory>

#include "bundle.hpp"
#include "request.hpp"

namespace graformer {

// One thread calls a runner at a time, and with at least one pose.
class Runner {
 public:
  explicit Runner(const Artifact& source) : artifact(source) {}
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  virtual ~Runner() = default;

  // The bare network, on host memory.
  virtual void run(const float* inputs, std::size_t batch, float* poses) = 0;

  // What its matmuls are computed in, where the artifact's precision does not tell.
  virtual std::string arithmetic() const { return ""; }

  const Artifact artifact;
};

// A runner that also takes device memory, and queues its work on the caller's stream.
class DeviceRunner : public Runner {
 public:
  using Runner::Runner;

  virtual void enqueue(const float* inputs, std::size_t batch, float* poses, void* stream) = 0;
  virtual void enqueue_lift(const Request& request, float* poses, void* stream) = 0;
};

// Each throws, with the reason, if it cannot run here.
using Opener = std::unique_ptr<Runner>(const Bundle& bundle, const Artifact& artifact, unsigned threads);
Opener open_fused, open_tensorrt, open_fused_cpu, open_libtorch;

}  // namespace graformer
