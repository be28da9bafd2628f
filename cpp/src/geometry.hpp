// All of lift but the network. It follows pose/geometry.py, and tests/data/lift_vectors.npz holds the two alike.
#pragma once

#include <vector>

#include "request.hpp"

namespace graformer {

struct Vector3 {
  double x, y, z;
};

// A joint's place, and how much of its weight in the layout was present. With none, it is at (0, 0).
struct Joint {
  bool found() const { return weight > 0; }

  double x, y, weight;
};

using Joints = std::vector<Joint>;
using JointMask = std::bitset<kMaxJoints>;

// The pan, and then the tilt, that point a camera at a person.
struct Turn {
  static Turn towards(double x, double y);  // onto the ray (x, y, 1)

  Vector3 apply(const Vector3& point) const;  // from the real camera's axes to the turned camera's
  Vector3 undo(const Vector3& point) const;

  double cos_pan, sin_pan, cos_tilt, sin_tilt;
};

// What is kept of a person while the network runs.
struct Prepared {
  explicit Prepared(std::size_t count) : joints(count) {}

  Joints joints;  // on the real camera's plane z = 1
  JointMask seen;
  Turn turn{};
  double mirror = 1;    // -1 for a left hand
  bool usable = false;  // whether there was enough of the person to lift
  bool has_camera = false;
};

// It has working memory of its own, so one thread may use it at a time. Nothing allocates after the constructor.
class Geometry {
 public:
  explicit Geometry(const Bundle& bundle);

  // From a person's pixels to the network's input (joints, 2), which is finite and small whatever the pixels are.
  void prepare(const Request& request, std::size_t person, Prepared& prepared, float* inputs);

  // Turns the network's output (joints, 3) back to the real camera's axes, in place.
  // A pose that does not fit its points becomes NaN.
  Details finish(const Prepared& prepared, float max_misfit, float* pose);

  // The root that best puts a pose (joints, 3) on the person's points.
  std::array<float, 3> locate(const Prepared& prepared, const float* pose);

 private:
  enum class Trust { None, Guess, Seen };

  void find_rays(const Request& request, std::size_t person, const Lens& lens);
  bool judge_points(const Request& request, std::size_t person, const Lens& lens);
  void gather(const Layout& layout, Trust least, Joints& joints) const;
  void add_guesses_within_reach(const Layout& layout, Joints& joints);
  double normalise(Prepared& prepared, float* inputs);

  Normalisation normalisation_;
  std::vector<std::array<std::size_t, 2>> bones_;
  std::vector<double> seen_weights_;  // above which each joint is seen

  // Working memory: for each point that a layout uses, and for each joint.
  std::vector<Ray> rays_;
  std::vector<Trust> trust_;
  Joints other_joints_;
  std::vector<Vector3> pose_;
  struct Anchor {
    double x, y, bones_away;
  };
  std::vector<Anchor> anchors_;
};

// Throws if the whole batch is in fractions of the image. Beside people in pixels, one such person is only NaN.
void refuse_fractions(const Request& request);

}  // namespace graformer
