// The one interface to every backend.
#pragma once

#include <memory>

#include "bundle.hpp"
#include "graformer/graformer.hpp"

namespace graformer {

class Runner {
 public:
  Runner(const Artifact& source, std::size_t most) : artifact(source), max_batch(most) {}
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  virtual ~Runner() = default;

  // Both take 1 to max_batch poses, and one thread at a time.
  virtual void run(const float* inputs, std::size_t batch, float* poses) = 0;
  virtual void enqueue(const float*, std::size_t, float*, void*) {
    throw Error("enqueue() needs the fused or the TensorRT backend");
  }

  const Artifact artifact;
  const std::size_t max_batch;
};

std::unique_ptr<Runner> open_fused(const Bundle& bundle);
std::unique_ptr<Runner> open_tensorrt(const Bundle& bundle);
std::unique_ptr<Runner> open_libtorch(const Bundle& bundle);

}  // namespace graformer
