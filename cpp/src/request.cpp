#include "request.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "messages.hpp"
#include "skeleton.hpp"

namespace graformer {
namespace {

constexpr float kMinGuessScore = 0.05f;
constexpr std::size_t kMaxStride = std::numeric_limits<std::uint32_t>::max() / sizeof(float);  // the GPU kernel's

const Layout* find_layout(const Bundle& bundle, std::string_view name, std::string_view suffix) {
  for (const Layout& layout : bundle.layouts) {
    const std::string_view whole = layout.name;
    if (whole.substr(0, name.size()) == name && whole.substr(name.size()) == suffix) return &layout;
  }
  return nullptr;
}

// A layout that holds two hands is in the bundle twice, as NAME-left and NAME-right.
const Layout& layout_for(const Bundle& bundle, const Input& input, std::size_t people) {
  if (const Layout* layout = find_layout(bundle, input.layout, "")) return *layout;
  if (const Layout* layout = find_layout(bundle, input.layout, input.side == Side::Left ? "-left" : "-right")) {
    if (people > 0 && input.side == Side::Unknown) {
      fail("layout ", input.layout, " holds both hands; choose one with the side, left or right");
    }
    return *layout;
  }
  std::vector<std::string> names;
  for (const Layout& layout : bundle.layouts) names.push_back(layout.name);
  fail("layout '", input.layout, "' cannot feed a ", bundle.skeleton.name, " model; expected one of: ",
       joined(names, ", "));
}

// For an array that, when packed, has `packed_floats` for each point.
Strides strides_for(const Input& input, std::size_t points, std::size_t packed_floats) {
  const std::size_t per_point = input.point_stride > 0 ? input.point_stride : packed_floats;
  const std::size_t per_person = input.person_stride > 0 ? input.person_stride : points * per_point;
  if (per_point < packed_floats || std::max(per_point, per_person) > kMaxStride) {
    fail("the strides are ", input.point_stride, " and ", input.person_stride,
         "; expected floats from one point to the next, and from one person to the next");
  }
  return {per_person, per_point};
}

std::optional<Camera> shared_camera_of(const Input& input, const DeviceInput& device_input) {
  const bool has_size = input.width != 0 || input.height != 0;
  const bool has_numbers = has_size || input.focal_px != 0;
  const std::array given{has_numbers, input.camera.has_value(), input.cameras != nullptr,
                         device_input.cameras != nullptr};
  if (std::count(given.begin(), given.end(), true) > 1) {
    fail("the camera is given in two ways; give only width, height and focal_px, or camera, or cameras");
  }
  if (!has_numbers) return input.camera;
  if (!has_size) fail("a focal length needs the image size too, to place the camera's axis");
  return Camera(input.width, input.height, input.focal_px);
}

}  // namespace

Request::Request(const Bundle& bundle, const float* first_pixel, std::size_t count, const Input& given,
                 const DeviceInput& on_device)
    : input(given),
      device_input(on_device),
      pixels(first_pixel),
      people(count),
      layout(layout_for(bundle, input, people)),
      pixel_strides(strides_for(input, layout.points, 2)),
      score_strides(strides_for(input, layout.points, 1)),
      // By default weak points are guesses. Below a score that the caller names, they are missing.
      seen_score(input.min_score.value_or(static_cast<float>(bundle.normalisation.min_score))),
      guess_score(input.min_score.value_or(kMinGuessScore)),
      is_hand_(is_hand(bundle.skeleton)),
      fov_deg_(bundle.normalisation.fov_deg),
      shared_camera_(shared_camera_of(input, device_input)) {
  if (std::isnan(seen_score)) fail("min_score is NaN; expected a number, such as 0.3");
  if (!(input.max_misfit > 0)) fail("max_misfit is ", input.max_misfit, "; expected a positive share, such as 0.15");
  if (is_hand_ && people > 0) check_sides();
  if (shared_camera_) shared_lens_ = shared_camera_->lens_numbers(fov_deg_);
}

void Request::check_sides() const {
  const std::array given{input.side != Side::Unknown, input.sides != nullptr, device_input.left != nullptr};
  const auto ways = std::count(given.begin(), given.end(), true);
  if (ways > 1) fail("the side is given in two ways; give it once, or for each hand");
  if (ways == 0 || (input.sides != nullptr && std::count(input.sides, input.sides + people, Side::Unknown) > 0)) {
    fail("a hand model needs the side, left or right, once or for each hand");
  }
}

LensNumbers Request::lens(std::size_t person) const {
  return input.cameras != nullptr ? input.cameras[person].lens_numbers(fov_deg_) : shared_lens_;
}

bool Request::is_left(std::size_t person) const {
  const Side side = input.sides != nullptr ? input.sides[person] : input.side;
  return is_hand_ && side == Side::Left;
}

bool Request::knows_focal_lengths() const {
  if (input.cameras == nullptr) return shared_camera_ && shared_camera_->knows_focal_length();
  return std::all_of(input.cameras, input.cameras + people, [](const Camera& one) { return one.knows_focal_length(); });
}

}  // namespace graformer
