// Matching one frame's people to the tracks so far, by place, size and heading. It follows motion/matching.py.
#pragma once

#include <tuple>

#include "lift_code.hpp"

namespace graformer {

// Once it has seen its largest crowd, it allocates nothing.
class Tracker {
 public:
  struct Person {
    Extent extent;
    bool left;        // a left hand never continues a right one
    std::int64_t id;  // the detector's own, or negative; afterwards the track's, or -1 for someone with no points
    bool has_own_id = false;  // afterwards, whether the detector's was kept
  };

  // Gives the next frame's people their ids.
  void update(std::vector<Person>& people);

 private:
  struct Track {
    std::int64_t id;
    bool left;
    double frame;  // in which it was last seen
    double x, y, radius;
    double velocity_x = 0, velocity_y = 0;
    double ahead_x = 0, ahead_y = 0;  // where it is expected in this frame
  };

  void keep_ids(std::vector<Person>& people);
  void expect_tracks();
  void match(std::vector<Person>& people, double gate);
  void add_candidates(const Person& person, std::size_t row, double gate);
  void follow(Track& track, const Extent& extent) const;

  double frame_ = -1;
  std::int64_t next_id_ = 0;
  std::vector<Track> tracks_;  // oldest first

  // Working memory.
  std::vector<std::pair<std::int64_t, bool>> own_ids_;                    // with their sides, sorted
  std::vector<std::pair<double, std::size_t>> free_;                      // each track along a line, and its index
  std::vector<std::tuple<double, std::size_t, std::size_t>> candidates_;  // the cost, the person and the rank in free_
};

}  // namespace graformer
