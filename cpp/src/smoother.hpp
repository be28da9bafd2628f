// Each track's state, around the bundle's own smoothing step.
#pragma once

#include <map>
#include <tuple>

#include "lift_code.hpp"

namespace graformer {

// Throws unless it is finite.
void check_time(double time_s);

// Only a new track allocates.
class TrackSmoother {
 public:
  // A track's id, whether it is a left hand's, and whether the id is the detector's own.
  using Key = std::tuple<std::int64_t, bool, bool>;

  TrackSmoother(const Skeleton& skeleton, const SmootherOptions& options);

  // Smooths one frame in place. A person with no key is left alone, and no two may share one.
  // `roots` and `valid` are optional.
  void update(const std::vector<std::optional<Key>>& keys, double time_s, float* poses, float* roots,
              std::uint8_t* valid);

  void reset() { tracks_.clear(); }

 private:
  struct Track {
    double time_s = 0;  // of its last step
    std::vector<char> state;
  };

  std::shared_ptr<const LiftCode> code_;
  SmootherOptions options_;
  std::map<Key, Track> tracks_;
  std::vector<void*> states_;  // for each of the frame's people
};

}  // namespace graformer
