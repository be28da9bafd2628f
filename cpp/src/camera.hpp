// From a detector's pixels to the network's input and back. It follows camera.py, and is tested against it.
#pragma once

#include <array>
#include <vector>

#include "bundle.hpp"
#include "graformer/graformer.hpp"

namespace graformer {

// From the real camera's axes to those of the camera that faces one person.
using Rotation = std::array<std::array<double, 3>, 3>;

class Frontend {
 public:
  explicit Frontend(const Bundle& bundle) : bundle_(bundle), joints_(bundle.joints()) {}

  // The layout's matrix. Throws if anything in `input` is unusable.
  const Matrix& check(const Input& input) const;

  // Writes one person's network input. Returns false, having written zeros, if they have too few joints.
  bool face(const float* pixels, const float* scores, const Matrix& matrix, const Input& input, float* inputs,
            Rotation& rotation);

  void turn_back(const Rotation& rotation, float* pose) const;

 private:
  struct Joint {
    double x, y;
    bool found;
  };
  std::size_t gather(const float* pixels, const float* scores, const Matrix& matrix, float min_score);
  std::array<double, 2> centre() const;
  void transform(double x, double y, double scale);

  const Bundle& bundle_;
  std::vector<Joint> joints_;
};

}  // namespace graformer
