#include "bones.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "skeleton.hpp"

namespace graformer {
namespace {

// Drillis and Contini's proportions put the ankle at 3.9% of a person's height and the eyes at 93.6%.
constexpr double kAnkleToHeadShare = 0.936 - 0.039;
constexpr double kShortestBoneM = 1e-12;

// The joints left_PART and right_PART, if the skeleton has both.
std::optional<std::array<std::size_t, 2>> pair_named(const Skeleton& skeleton, const std::string& part) {
  const std::vector<std::string>& names = skeleton.joint_names;
  const auto left = std::find(names.begin(), names.end(), "left_" + part);
  const auto right = std::find(names.begin(), names.end(), "right_" + part);
  if (left == names.end() || right == names.end()) return std::nullopt;
  return std::array{static_cast<std::size_t>(left - names.begin()), static_cast<std::size_t>(right - names.begin())};
}

// How much of the bone that ends at this joint lies between ankle and head: there are two legs and one trunk.
double share_of_height(const std::string& joint_name) {
  const std::string part = joint_name.substr(joint_name.rfind('_') + 1);  // npos + 1 is 0
  if (part == "knee" || part == "ankle") return 0.5;
  if (part == "spine" || part == "thorax" || part == "nose" || part == "head") return 1;
  return 0;
}

double distance_between(const Point& a, const Point& b) {
  double squares = 0;
  for (std::size_t axis = 0; axis < 3; ++axis) squares += (a[axis] - b[axis]) * (a[axis] - b[axis]);
  return std::sqrt(squares);
}

}  // namespace

Bones::Bones(const Skeleton& skeleton) : bones_(skeleton.bones), twins_(skeleton.joint_names.size()) {
  std::iota(twins_.begin(), twins_.end(), 0);
  for (const std::string& name : skeleton.joint_names) {
    height_weights_.push_back(share_of_height(name) / kAnkleToHeadShare);
    if (const auto pair = pair_named(skeleton, name.substr(name.find('_') + 1))) {
      const auto [left, right] = *pair;
      twins_[left] = right;
      twins_[right] = left;
    }
  }
  if (!is_body(skeleton)) return;
  const std::vector<std::vector<const char*>> parts{{"hip"}, {"knee", "ankle"}, {"shoulder"}, {"elbow", "wrist"}};
  for (const auto& names : parts) {
    SidedPart part;
    for (const char* name : names) {
      if (const auto pair = pair_named(skeleton, name)) part.push_back(*pair);
    }
    if (!part.empty()) sided_parts_.push_back(part);
  }
}

void Bones::measure(const Pose& pose, std::vector<double>& lengths) const {
  std::fill(lengths.begin(), lengths.end(), 0);
  for (const auto& [joint, parent] : bones_) {
    const double half = distance_between(pose[joint], pose[parent]) / 2;
    lengths[joint] += half;
    lengths[twins_[joint]] += half;
  }
}

double Bones::height_m(const std::vector<double>& lengths) const {
  return std::inner_product(lengths.begin(), lengths.end(), height_weights_.begin(), 0.0);
}

void Bones::hold(const Pose& pose, const std::vector<double>& lengths, double scale, Pose& held) const {
  held = pose;
  for (const auto& [joint, parent] : bones_) {
    const double stretch = scale * lengths[joint] / (distance_between(pose[joint], pose[parent]) + kShortestBoneM);
    for (std::size_t axis = 0; axis < 3; ++axis) {
      held[joint][axis] = held[parent][axis] + stretch * (pose[joint][axis] - pose[parent][axis]);
    }
  }
}

}  // namespace graformer
