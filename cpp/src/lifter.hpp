// What a Lifter holds, and shares with its Pipelines.
#pragma once

#include "backends.hpp"
#include "fork_safe_mutex.hpp"
#include "lift_code.hpp"

namespace graformer {

struct Lifter::State {
  State(const std::filesystem::path& directory, Backend backend, unsigned threads);

  // Throws, with the reason, where the bundle has no code that can run here. The bare network needs none.
  const LiftCode& code() const;

  // `details` and `extents` are optional, and have room for each person.
  void lift(const Request& request, float* poses, Details* details, Extent* extents);
  void locate(const Request& request, const float* poses, float* roots);

  DeviceRunner& device_runner() const;

  const Bundle bundle;
  const std::size_t input_floats, pose_floats;
  Skeleton skeleton;
  OpenBackend opened;
  ForkSafeMutex mutex;  // guards the runner and the buffers

 private:
  // Pre-processes as many of the people from `first` on as the buffers hold.
  LiftCall prepare(const Request& request, std::size_t first);

  std::string why_no_code_;
  std::vector<char> workspace_;
  std::vector<float> inputs_;
  std::vector<LensNumbers> lenses_;
  std::vector<std::uint8_t> left_;
};

}  // namespace graformer
