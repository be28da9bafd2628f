// Bone lengths: measuring them, and holding a pose to them, as in motion/bones.py.
#pragma once

#include "graformer/graformer.hpp"

namespace graformer {

using Point = std::array<double, 3>;
using Pose = std::vector<Point>;

// The left and right joints of a part of the body that a detector swaps as one.
using SidedPart = std::vector<std::array<std::size_t, 2>>;

// A skeleton's bones, each numbered as the joint at its end. The root's has no length.
class Bones {
 public:
  explicit Bones(const Skeleton& skeleton);

  // The pose's lengths, with left and right made equal.
  void measure(const Pose& pose, std::vector<double>& lengths) const;

  // The height of a body with these bones.
  double height_m(const std::vector<double>& lengths) const;

  // The pose with these lengths times `scale`. The root stays where it is, and each bone keeps its direction.
  void hold(const Pose& pose, const std::vector<double>& lengths, double scale, Pose& held) const;

  // A body's hips, legs, shoulders and arms. Other skeletons have none.
  const std::vector<SidedPart>& sided_parts() const { return sided_parts_; }

 private:
  std::vector<std::array<std::size_t, 2>> bones_;
  std::vector<std::size_t> twins_;  // each joint's on the other side; itself where it has none
  std::vector<double> height_weights_;
  std::vector<SidedPart> sided_parts_;
};

}  // namespace graformer
