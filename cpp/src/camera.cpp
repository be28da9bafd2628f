#include "camera.hpp"

#include <algorithm>
#include <cmath>

namespace graformer {
namespace {

constexpr double kMinPixel = 3, kMaxPixel = 1e6, kMinDepth = 0.05, kMinRadius = 1e-7;
constexpr double kDegree = 3.14159265358979323846 / 180;

// Pan and then tilt the camera onto the ray (x, y, 1).
Rotation look_at(double x, double y) {
  const double flat = std::hypot(1.0, x), length = std::hypot(flat, y);
  const double cos_pan = 1 / flat, sin_pan = x / flat, cos_tilt = flat / length, sin_tilt = y / length;
  return {{{cos_pan, 0, -sin_pan},
           {-sin_tilt * sin_pan, cos_tilt, -sin_tilt * cos_pan},
           {cos_tilt * sin_pan, sin_tilt, cos_tilt * cos_pan}}};
}

}  // namespace

const Matrix& Frontend::check(const Input& input) const {
  const auto usable = [](double value) { return std::isfinite(value) && value >= 0; };
  if (!usable(input.width) || !usable(input.height) || !usable(input.focal_px) ||
      (input.width > 0) != (input.height > 0)) {
    throw Error("the image's width and height and the focal length must be positive, or 0 where they are unknown");
  }
  if (input.focal_px > 0 && input.width == 0) throw Error("a focal length needs the image size too");
  if (bundle_.is_hand && input.side == Side::Unknown) throw Error("a hand model needs the side, left or right");
  const std::string_view suffix = input.side == Side::Left ? "-left" : "-right";
  for (const auto& [key, matrix] : bundle_.layouts) {
    const std::string_view name = key, start = name.substr(0, input.layout.size()), rest = name.substr(start.size());
    if (start == input.layout && (rest.empty() || rest == suffix)) return matrix;
  }
  std::string names;
  for (const auto& layout : bundle_.layouts) names += (names.empty() ? "" : ", ") + layout.first;
  throw Error("layout '" + std::string(input.layout) + "' cannot feed this model; expected one of: " + names);
}

// Each joint is the weighted mean of its points that are present.
std::size_t Frontend::gather(const float* pixels, const float* scores, const Matrix& matrix, float min_score) {
  std::size_t count = 0;
  double reach = 0;
  for (std::size_t j = 0; j < joints_.size(); ++j) {
    double x = 0, y = 0, total = 0;
    for (std::size_t k = 0; k < matrix[j].size(); ++k) {
      const double weight = matrix[j][k], u = pixels[2 * k], v = pixels[2 * k + 1];
      if (weight == 0 || !(std::abs(u) < kMaxPixel && std::abs(v) < kMaxPixel) || (u == 0 && v == 0)) continue;
      if (scores != nullptr && !(scores[k] >= min_score)) continue;
      x += weight * u, y += weight * v, total += weight;
    }
    joints_[j] = total > 0 ? Joint{x / total, y / total, true} : Joint{0, 0, false};
    count += joints_[j].found;
    reach = std::max({reach, std::abs(joints_[j].x), std::abs(joints_[j].y)});
  }
  if (count > 0 && reach < kMinPixel) {
    throw Error("the points are like fractions of the image; expected pixels, so multiply by the width and height");
  }
  return count;
}

std::array<double, 2> Frontend::centre() const {
  double x = 0, y = 0, count = 0;
  for (const Joint& joint : joints_) {
    if (joint.found) x += joint.x, y += joint.y, ++count;
  }
  return {x / count, y / count};
}

void Frontend::transform(double x, double y, double scale) {
  for (Joint& joint : joints_) joint.x = (joint.x - x) * scale, joint.y = (joint.y - y) * scale;
}

bool Frontend::face(const float* pixels, const float* scores, const Matrix& matrix, const Input& input, float* inputs,
                    Rotation& rotation) {
  const Normalisation& norm = bundle_.normalisation;
  std::fill_n(inputs, 2 * joints_.size(), 0.0f);
  const auto count = static_cast<double>(
      gather(pixels, scores, matrix, input.min_score.value_or(static_cast<float>(norm.min_score))));
  if (count == 0 || count < norm.min_joint_share * static_cast<double>(joints_.size())) return false;

  if (input.width > 0) {
    const double assumed = std::max(input.width, input.height) / (2 * std::tan(norm.fov_deg * kDegree / 2));
    transform(input.width / 2, input.height / 2, 1 / (input.focal_px > 0 ? input.focal_px : assumed));
  } else {
    const auto [x, y] = centre();
    transform(x, y, 1 / kMaxPixel);  // as from far away
  }
  const double mirror = bundle_.is_hand && input.side == Side::Left ? -1 : 1;  // the model knows right hands
  const auto [ray_x, ray_y] = centre();
  rotation = look_at(mirror * ray_x, ray_y);
  for (auto& row : rotation) row[0] *= mirror;
  for (Joint& joint : joints_) {
    const auto along = [&](std::size_t n) { return rotation[n][0] * joint.x + rotation[n][1] * joint.y + rotation[n][2]; };
    const double depth = std::max(along(2), kMinDepth);
    joint = {along(0) / depth, along(1) / depth, joint.found};
  }

  const auto [x, y] = centre();
  double squares = 0;
  for (const Joint& joint : joints_) squares += joint.found ? std::pow(joint.x - x, 2) + std::pow(joint.y - y, 2) : 0;
  const double radius = std::sqrt(squares / count);
  if (!(radius > kMinRadius)) return false;
  transform(x, y, norm.radius / radius);
  if (!joints_[0].found) joints_[0] = {0, 0, false};
  for (const auto& [joint, parent] : bundle_.bones) {
    if (!joints_[joint].found) joints_[joint] = joints_[parent];
  }
  transform(-norm.centre[0], -norm.centre[1], 1);
  for (const Joint& joint : joints_) *inputs++ = static_cast<float>(joint.x), *inputs++ = static_cast<float>(joint.y);
  return true;
}

void Frontend::turn_back(const Rotation& rotation, float* pose) const {
  for (std::size_t j = 0; j < joints_.size(); ++j, pose += 3) {
    const double x = pose[0], y = pose[1], z = pose[2];
    for (std::size_t n = 0; n < 3; ++n) {
      pose[n] = static_cast<float>(x * rotation[0][n] + y * rotation[1][n] + z * rotation[2][n]);
    }
  }
}

}  // namespace graformer
