// What the examples share.
#pragma once

#include <cstdio>
#include <graformer/graformer.hpp>

// A standing person in COCO's order, in a 1920x1080 image.
inline const std::vector<float> kPerson = {
    960,  250, 972, 238, 948,  238, 990, 246, 930,  246,            // nose, eyes, ears
    1035, 335, 885, 335, 1065, 450, 855, 450, 1070, 555, 870, 540,  // shoulders, elbows, wrists
    1005, 560, 915, 560, 1012, 730, 908, 730, 1015, 900, 905, 900,  // hips, knees, ankles
};

inline void print_pose(const graformer::Lifter& lifter, const std::vector<float>& pose) {
  for (std::size_t j = 0; j < lifter.joints(); ++j) {
    const char* name = lifter.joint_names()[j].c_str();
    std::printf("%-15s %7.3f %7.3f %7.3f\n", name, pose[3 * j], pose[3 * j + 1], pose[3 * j + 2]);
  }
}
