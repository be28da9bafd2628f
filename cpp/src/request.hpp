// The arguments of a call to lift, checked and put in one form, as in pose/frontend.py.
#pragma once

#include "bundle.hpp"
#include "lens.hpp"

namespace graformer {

// Where each person's points are in an array, in floats.
struct Strides {
  std::size_t at(std::size_t person, std::size_t point) const { return person * per_person + point * per_point; }

  std::size_t per_person, per_point;
};

class Request {
 public:
  // Throws if anything in `input` is unusable. It must outlive this. No pixel or score is read.
  Request(const Bundle& bundle, const float* pixels, std::size_t people, const Input& input,
          const DeviceInput& device_input = {});

  LensNumbers lens(std::size_t person) const;
  bool is_left(std::size_t person) const;
  bool knows_focal_lengths() const;

  const Input& input;
  const DeviceInput device_input;
  const float* const pixels;
  const std::size_t people;
  const Layout& layout;
  const Strides pixel_strides, score_strides;
  const float seen_score;   // from this score a point is seen
  const float guess_score;  // above this one it may be a guess

 private:
  void check_sides() const;

  bool is_hand_;
  double fov_deg_;
  std::optional<Camera> shared_camera_;
  LensNumbers shared_lens_{};
};

}  // namespace graformer
