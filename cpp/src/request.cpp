#include "request.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "messages.hpp"

namespace graformer {
namespace {

constexpr std::size_t kMaxPeople = std::numeric_limits<std::int32_t>::max();  // so that no product of sizes overflows
constexpr std::size_t kMaxStride = std::numeric_limits<std::uint32_t>::max() / sizeof(float);  // the GPU kernel's

// A layout that holds two hands is in the bundle twice, as NAME-left and NAME-right.
const Layout& layout_for(const Bundle& bundle, const Input& input, std::size_t people) {
  if (const Layout* layout = bundle.find_layout(input.layout)) return *layout;
  if (const Layout* layout = bundle.find_layout(input.layout, input.side == Side::Left ? "-left" : "-right")) {
    if (people > 0 && input.side == Side::Unknown) {
      fail("layout ", input.layout, " holds both hands; choose one with the side, left or right");
    }
    return *layout;
  }
  std::vector<std::string> names;
  for (const Layout& layout : bundle.layouts) names.push_back(layout.name);
  fail("layout '", first_line(input.layout), "' cannot feed a ", bundle.skeleton.name,
       " model; expected one of: ", joined(names, ", "));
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

void check_arrays(std::size_t people, std::initializer_list<const void*> arrays) {
  if (people > kMaxPeople) fail("the number of people is ", people, "; expected at most ", kMaxPeople);
  if (people > 0 && std::count(arrays.begin(), arrays.end(), nullptr) > 0) {
    fail("the input or the output is a null pointer");
  }
}

void check_apart(const float* input, std::size_t input_floats, const float* output, std::size_t output_floats) {
  const auto input_start = reinterpret_cast<std::uintptr_t>(input);
  const auto output_start = reinterpret_cast<std::uintptr_t>(output);
  const bool overlap = input_start < output_start ? output_start - input_start < input_floats * sizeof(float)
                                                  : input_start - output_start < output_floats * sizeof(float);
  if (overlap) fail("the output overlaps the input; give it memory of its own");
}

Request::Request(const Bundle& bundle, const float* first_pixel, std::size_t count, const Input& given,
                 const DeviceInput& on_device)
    : input(given),
      device_input(on_device),
      pixels(first_pixel),
      people(count),
      layout(layout_for(bundle, input, people)),
      pixel_strides(strides_for(input, layout.points, 2)),
      score_strides(strides_for(input, layout.points, 1)),
      is_hand_(bundle.is_for_hands()),
      fov_deg_(bundle.fov_deg),
      shared_camera_(shared_camera_of(input, device_input)) {
  if (input.min_score && std::isnan(*input.min_score)) fail("min_score is nan; expected a number, such as 0.3");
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

float Request::min_score() const { return input.min_score.value_or(std::numeric_limits<float>::quiet_NaN()); }

void Request::check_apart_from(const float* output, std::size_t floats) const {
  if (people == 0) return;
  const std::size_t last_person = people - 1;
  const std::size_t last_point = layout.points - 1;
  check_apart(pixels, pixel_strides.at(last_person, last_point) + 2, output, floats);
  if (input.scores != nullptr) check_apart(input.scores, score_strides.at(last_person, last_point) + 1, output, floats);
}

void Request::check_rows_hold(std::size_t point_floats) const {
  const std::size_t floats = pixel_strides.at(0, layout.points - 1) + point_floats;
  if (floats > pixel_strides.per_person) {
    fail("person_stride is ", pixel_strides.per_person, ", but a person's points take ", floats, " floats");
  }
}

std::size_t people_in(const std::vector<float>& points, const Request& nobody) {
  nobody.check_rows_hold(2);
  const std::size_t each = nobody.pixel_strides.per_person;
  if (points.size() % each != 0) fail("got ", points.size(), " values; expected ", each, " a person");
  return points.size() / each;
}

}  // namespace graformer
