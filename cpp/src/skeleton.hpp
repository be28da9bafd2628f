// What is known of a skeleton, as in pose/skeleton.py.
#pragma once

#include "messages.hpp"

namespace graformer {

inline bool is_hand(const Skeleton& skeleton) { return skeleton.name == "hand21"; }

inline bool is_body(const Skeleton& skeleton) { return skeleton.name == "body16" || skeleton.name == "h36m17"; }

// Whether the bones lead from the root to every joint once, each after its parent's.
inline bool is_tree(const Skeleton& skeleton) {
  const std::size_t joints = skeleton.joint_names.size();
  if (skeleton.bones.size() + 1 != joints) return false;
  std::vector<bool> reached(joints);
  reached[0] = true;
  for (const auto& [joint, parent] : skeleton.bones) {
    if (joint >= joints || parent >= joints || reached[joint] || !reached[parent]) return false;
    reached[joint] = true;
  }
  return true;
}

}  // namespace graformer
