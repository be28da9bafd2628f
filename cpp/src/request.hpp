// The arguments of a call to lift, checked and put in one form, as in pose/frontend.py.
#pragma once

#include "bundle.hpp"

namespace graformer {

// fx, fy, cx, cy, k1, k2, p1, p2, k3, k4, k5, k6. With fx at 0 there is no camera.
using LensNumbers = std::array<float, 12>;

// Where each person's points are in an array, in floats.
struct Strides {
  std::size_t at(std::size_t person, std::size_t point) const { return person * per_person + point * per_point; }

  std::size_t per_person, per_point;
};

// Throws if there are too many people, or if there are any and one of the arrays is null.
void check_arrays(std::size_t people, std::initializer_list<const void*> arrays);

// Throws if the two share memory.
void check_apart(const float* input, std::size_t input_floats, const float* output, std::size_t output_floats);

class Request {
 public:
  // Throws if anything in `input` is unusable. It must outlive this. No pixel or score is read.
  Request(const Bundle& bundle, const float* pixels, std::size_t people, const Input& input,
          const DeviceInput& device_input = {});

  LensNumbers lens(std::size_t person) const;
  bool is_left(std::size_t person) const;
  bool knows_focal_lengths() const;
  float min_score() const;  // NaN for the model's own

  // Throws if a person's last point, of so many floats, would reach into the next person.
  void check_rows_hold(std::size_t point_floats) const;

  // Throws if `floats` at `output` would overwrite the pixels or the scores.
  void check_apart_from(const float* output, std::size_t floats) const;

  const Input& input;
  const DeviceInput device_input;
  const float* const pixels;
  const std::size_t people;
  const Layout& layout;
  const Strides pixel_strides, score_strides;

 private:
  void check_sides() const;

  bool is_hand_;
  double fov_deg_;
  std::optional<Camera> shared_camera_;
  LensNumbers shared_lens_{};
};

// How many people a vector of points holds, where `nobody` describes each. Throws unless that is a whole number.
std::size_t people_in(const std::vector<float>& points, const Request& nobody);

}  // namespace graformer
