#include "geometry.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "messages.hpp"

namespace graformer {
namespace {

constexpr float kNotANumber = std::numeric_limits<float>::quiet_NaN();
constexpr double kTiny = 1e-30;
constexpr double kMaxPixel = 1e6;
constexpr double kMinPixel = 3;  // MediaPipe's fractions pass 1 for joints that are out of view
constexpr double kHighSentinel = 9999;
constexpr double kMaxRay = 1e3;       // on the plane z = 1
constexpr double kMinDepth = 0.05;    // a point more than 87 degrees from a person's centre is no part of that person
constexpr double kMinRadius = 1e-7;   // radians: below this the joints are one point
constexpr double kMinRadiusPx = 1;    // fractions of the image, given in place of pixels, stay below this
constexpr std::size_t kMinSeen = 3;   // any pose fits two joints
constexpr double kWholeJoint = 0.99;  // of a joint's weight in the layout
constexpr double kFrameShare = 0.98;  // some detectors pin what is out of view to the frame's edge
// How far a guess may be from the nearest seen joint above it, in the person's radii: this, and more for each bone.
constexpr double kReach = 1.0, kReachPerBone = 0.6;

struct Pixel {
  double x, y;
};

Pixel pixel_of(const Request& request, std::size_t person, std::size_t point) {
  const float* place = request.pixels + request.pixel_strides.at(person, point);
  return {place[0], place[1]};
}

float score_of(const Request& request, std::size_t person, std::size_t point) {
  if (request.input.scores == nullptr) return std::numeric_limits<float>::infinity();
  return request.input.scores[request.score_strides.at(person, point)];
}

// False for the ways to write a point that was not found: NaN, (0, 0), (-1, -1), (9999, 9999) and their like.
bool is_point(const Pixel& pixel) {
  const bool is_sentinel = pixel.x == pixel.y && (pixel.x <= 0 || pixel.x >= kHighSentinel);
  return std::abs(pixel.x) < kMaxPixel && std::abs(pixel.y) < kMaxPixel && !is_sentinel;
}

// The frame is taken to be centred on the principal point, as the lift graph must take it.
bool is_in_frame(const Pixel& pixel, const Lens& lens) {
  const bool across = std::abs(pixel.x - lens.cx) < kFrameShare * lens.cx;
  const bool down = std::abs(pixel.y - lens.cy) < kFrameShare * lens.cy;
  return pixel.x > 0 && pixel.y > 0 && ((across && down) || !lens.is_camera());
}

// Some joints' centre, and their mean square distance from it.
struct Cloud {
  double x = 0, y = 0, spread = 0;
  double count = 0;
};

template <typename Counts>
Cloud cloud_of(const Joints& joints, Counts counts) {
  Cloud cloud;
  for (std::size_t j = 0; j < joints.size(); ++j) {
    if (!counts(j)) continue;
    cloud.x += joints[j].x;
    cloud.y += joints[j].y;
    cloud.count += 1;
  }
  const double share = 1 / std::max(cloud.count, 1.0);
  cloud.x *= share;
  cloud.y *= share;
  for (std::size_t j = 0; j < joints.size(); ++j) {
    if (!counts(j)) continue;
    const double x = joints[j].x - cloud.x;
    const double y = joints[j].y - cloud.y;
    cloud.spread += share * (x * x + y * y);
  }
  return cloud;
}

Cloud found_cloud(const Joints& joints) {
  return cloud_of(joints, [&](std::size_t j) { return joints[j].found(); });
}

Cloud seen_cloud(const Prepared& prepared) {
  return cloud_of(prepared.joints, [&](std::size_t j) { return prepared.seen[j]; });
}

// The root's place that best puts a pose on the rays through its seen joints.
// Each joint asks that: its ray * the root's depth - the root's x or y = its offset. This is least squares.
Vector3 best_root(const std::vector<Vector3>& pose, const Prepared& prepared, const Cloud& seen) {
  double total_x = 0;
  double total_y = 0;
  double agreement = 0;
  for (std::size_t j = 0; j < pose.size(); ++j) {
    if (!prepared.seen[j]) continue;
    const Joint& joint = prepared.joints[j];
    const double offset_x = pose[j].x - joint.x * pose[j].z;
    const double offset_y = pose[j].y - joint.y * pose[j].z;
    total_x += offset_x;
    total_y += offset_y;
    agreement += (joint.x - seen.x) * offset_x + (joint.y - seen.y) * offset_y;
  }
  const double depth = agreement / (seen.count * (seen.spread + kTiny));
  return {seen.x * depth - total_x / seen.count, seen.y * depth - total_y / seen.count, depth};
}

// The root mean square distance from the projected pose to the seen joints, over their radius.
double misfit_of(const std::vector<Vector3>& pose, const Vector3& root, const Prepared& prepared, const Cloud& seen) {
  double squares = 0;
  for (std::size_t j = 0; j < pose.size(); ++j) {
    if (!prepared.seen[j]) continue;
    const double nearness = 1 / std::max(pose[j].z + root.z, 1e-6);  // a joint behind the camera misses by far
    const double miss_x = (pose[j].x + root.x) * nearness - prepared.joints[j].x;
    const double miss_y = (pose[j].y + root.y) * nearness - prepared.joints[j].y;
    squares += miss_x * miss_x + miss_y * miss_y;
  }
  return std::sqrt(squares / (seen.count * (seen.spread + kTiny)));
}

std::array<float, 3> floats_of(const Vector3& point) {
  return {static_cast<float>(point.x), static_cast<float>(point.y), static_cast<float>(point.z)};
}

}  // namespace

Turn Turn::towards(double x, double y) {
  const double flat = std::sqrt(1 + x * x);
  const double length = std::sqrt(1 + x * x + y * y);
  return {1 / flat, x / flat, flat / length, y / length};
}

Vector3 Turn::apply(const Vector3& point) const {
  const double right = point.x * cos_pan - point.z * sin_pan;
  const double ahead = point.x * sin_pan + point.z * cos_pan;
  return {right, point.y * cos_tilt - ahead * sin_tilt, point.y * sin_tilt + ahead * cos_tilt};
}

Vector3 Turn::undo(const Vector3& point) const {
  const double down = point.y * cos_tilt + point.z * sin_tilt;
  const double ahead = point.z * cos_tilt - point.y * sin_tilt;
  return {point.x * cos_pan + ahead * sin_pan, down, ahead * cos_pan - point.x * sin_pan};
}

Geometry::Geometry(const Bundle& bundle)
    : normalisation_(bundle.normalisation),
      bones_(bundle.skeleton.bones),
      other_joints_(bundle.joints()),
      pose_(bundle.joints()),
      anchors_(bundle.joints()) {
  // Any of the face's points places the head, but half of a pair does not place the joint between them.
  for (const std::string& name : bundle.skeleton.joint_names) seen_weights_.push_back(name == "head" ? 0 : kWholeJoint);
  std::size_t most_points = 0;
  for (const Layout& layout : bundle.layouts) most_points = std::max(most_points, layout.used.size());
  rays_.resize(most_points);
  trust_.resize(most_points);
}

void Geometry::prepare(const Request& request, std::size_t person, Prepared& prepared, float* inputs) {
  const Lens lens(request.lens(person));
  Joints& joints = prepared.joints;
  find_rays(request, person, lens);
  const bool has_guesses = judge_points(request, person, lens);
  gather(request.layout, Trust::Seen, joints);
  std::size_t seen_count = 0;
  for (std::size_t j = 0; j < joints.size(); ++j) {
    prepared.seen[j] = joints[j].weight > seen_weights_[j];
    if (prepared.seen[j]) ++seen_count;
  }
  if (has_guesses) add_guesses_within_reach(request.layout, joints);

  prepared.has_camera = lens.is_camera();
  if (!prepared.has_camera) {  // there is no telling where the person is, so they are put on the camera's axis
    const Cloud found = found_cloud(joints);
    for (Joint& joint : joints) {
      joint.x -= found.x;
      joint.y -= found.y;
    }
  }
  prepared.mirror = request.is_left(person) ? -1 : 1;  // the model knows right hands
  const double radius_px = normalise(prepared, inputs) * (prepared.has_camera ? lens.fx : kMaxPixel);
  prepared.usable = radius_px > kMinRadiusPx && seen_count >= std::min(kMinSeen, joints.size());
}

// The layout's pixels as points on the plane z = 1. With no camera they are seen from far away.
void Geometry::find_rays(const Request& request, std::size_t person, const Lens& lens) {
  const std::vector<std::size_t>& used = request.layout.used;
  const double scale_x = 1 / (lens.is_camera() ? lens.fx : kMaxPixel);
  const double scale_y = 1 / (lens.is_camera() ? lens.fy : kMaxPixel);
  for (std::size_t slot = 0; slot < used.size(); ++slot) {
    const Pixel pixel = pixel_of(request, person, used[slot]);
    const double x = (pixel.x - lens.cx) * scale_x;
    const double y = (pixel.y - lens.cy) * scale_y;
    rays_[slot] = {x, y, x, y, is_point(pixel)};
  }
  if (lens.distorts) undistort(rays_.data(), used.size(), lens);
}

// Decides how far to trust each ray. Gives whether any is a guess.
bool Geometry::judge_points(const Request& request, std::size_t person, const Lens& lens) {
  const std::vector<std::size_t>& used = request.layout.used;
  bool has_guesses = false;
  for (std::size_t slot = 0; slot < used.size(); ++slot) {
    const Ray& ray = rays_[slot];
    trust_[slot] = Trust::None;
    if (!(ray.real && std::abs(ray.x) + std::abs(ray.y) < kMaxRay)) continue;
    const float score = score_of(request, person, used[slot]);
    if (score >= request.seen_score) {
      trust_[slot] = Trust::Seen;
    } else if (score > request.guess_score && is_in_frame(pixel_of(request, person, used[slot]), lens)) {
      trust_[slot] = Trust::Guess;
      has_guesses = true;
    }
  }
  return has_guesses;
}

// Each joint as the weighted mean of its points that are trusted enough.
void Geometry::gather(const Layout& layout, Trust least, Joints& joints) const {
  std::fill(joints.begin(), joints.end(), Joint{});
  for (const Layout::Term& term : layout.terms) {
    if (trust_[term.slot] < least) continue;
    Joint& joint = joints[term.joint];
    joint.x += term.weight * rays_[term.slot].x;
    joint.y += term.weight * rays_[term.slot].y;
    joint.weight += term.weight;
  }
  for (Joint& joint : joints) {
    const double scale = 1 / (joint.weight + kTiny);
    joint.x *= scale;
    joint.y *= scale;
  }
}

// Takes each guess, except where it is further from what was seen than bones could reach.
void Geometry::add_guesses_within_reach(const Layout& layout, Joints& joints) {
  // A joint's anchor is the nearest found joint on its way to the root, or else the centre, a bone above the root.
  const Cloud found = found_cloud(joints);
  const auto anchor_of = [&](const Joint& joint, const Anchor& above) {
    return joint.found() ? Anchor{joint.x, joint.y, 0} : Anchor{above.x, above.y, above.bones_away + 1};
  };
  anchors_[0] = anchor_of(joints[0], {found.x, found.y, 0});
  for (const auto& [joint, parent] : bones_) anchors_[joint] = anchor_of(joints[joint], anchors_[parent]);

  Joints& guessed = other_joints_;
  gather(layout, Trust::Guess, guessed);
  for (std::size_t j = 0; j < joints.size(); ++j) {
    const double step_x = guessed[j].x - anchors_[j].x;
    const double step_y = guessed[j].y - anchors_[j].y;
    const double reach = kReach + kReachPerBone * anchors_[j].bones_away;
    if (step_x * step_x + step_y * step_y < reach * reach * found.spread) joints[j] = guessed[j];
  }
}

// Turns a camera to the person, and brings them to the model's size.
// Gives their radius in radians, or 0 if too few joints were found.
double Geometry::normalise(Prepared& prepared, float* inputs) {
  const Cloud before = found_cloud(prepared.joints);
  prepared.turn = Turn::towards(prepared.mirror * before.x, before.y);
  Joints& faced = other_joints_;
  for (std::size_t j = 0; j < faced.size(); ++j) {
    const Joint& joint = prepared.joints[j];
    const Vector3 turned = prepared.turn.apply({prepared.mirror * joint.x, joint.y, 1});
    const double nearness = 1 / std::max(turned.z, kMinDepth);
    faced[j] = {turned.x * nearness, turned.y * nearness, joint.weight};
  }

  const Cloud found = found_cloud(faced);
  const double radius = std::sqrt(found.spread);
  const double least_count = normalisation_.min_joint_share * static_cast<double>(faced.size());
  const bool enough = found.count >= least_count && radius > kMinRadius;
  const double scale = enough ? normalisation_.radius / radius : 0;

  // A missing root takes the person's centre, and any other missing joint its parent's place.
  if (!faced[0].found()) faced[0] = {found.x, found.y, 0};
  for (const auto& [joint, parent] : bones_) {
    if (!faced[joint].found()) faced[joint] = faced[parent];
  }
  for (std::size_t j = 0; j < faced.size(); ++j) {
    inputs[2 * j] = static_cast<float>((faced[j].x - found.x) * scale + normalisation_.centre[0]);
    inputs[2 * j + 1] = static_cast<float>((faced[j].y - found.y) * scale + normalisation_.centre[1]);
  }
  return enough ? radius : 0;
}

Details Geometry::finish(const Prepared& prepared, float max_misfit, float* pose) {
  Details details{false, {kNotANumber, kNotANumber, kNotANumber}, kNotANumber, prepared.seen};
  if (prepared.usable) {
    for (std::size_t j = 0; j < pose_.size(); ++j) {
      float* joint = pose + 3 * j;
      pose_[j] = prepared.turn.undo({joint[0], joint[1], joint[2]});
      pose_[j].x *= prepared.mirror;
      std::copy_n(floats_of(pose_[j]).begin(), 3, joint);
    }
    const Cloud seen = seen_cloud(prepared);
    const Vector3 root = best_root(pose_, prepared, seen);
    const double full_misfit = misfit_of(pose_, root, prepared, seen);

    // The focal length may be a guess, and a network allows for little perspective. So a pose may fit without any:
    // pressed along the ray through the person's centre onto the plane z = 0.
    for (Vector3& joint : pose_) joint = {joint.x - joint.z * seen.x, joint.y - joint.z * seen.y, 0};
    const double flat_misfit = misfit_of(pose_, best_root(pose_, prepared, seen), prepared, seen);

    details.misfit = static_cast<float>(std::min(full_misfit, flat_misfit));
    details.valid = details.misfit <= max_misfit;
    if (details.valid && prepared.has_camera) details.root = floats_of(root);
  }
  if (!details.valid) std::fill_n(pose, 3 * pose_.size(), kNotANumber);
  return details;
}

std::array<float, 3> Geometry::locate(const Prepared& prepared, const float* pose) {
  const bool is_finite = std::all_of(pose, pose + 3 * pose_.size(), [](float value) { return std::isfinite(value); });
  if (!prepared.usable || !is_finite) return {kNotANumber, kNotANumber, kNotANumber};
  for (std::size_t j = 0; j < pose_.size(); ++j) pose_[j] = {pose[3 * j], pose[3 * j + 1], pose[3 * j + 2]};
  return floats_of(best_root(pose_, prepared, seen_cloud(prepared)));
}

void refuse_fractions(const Request& request) {
  double reach = 0;
  std::optional<Pixel> first;
  bool points_differ = false;  // one point, repeated, is some detector's sentinel
  for (std::size_t person = 0; person < request.people; ++person) {
    for (std::size_t point = 0; point < request.layout.points; ++point) {
      const Pixel pixel = pixel_of(request, person, point);
      if (!(is_point(pixel) && score_of(request, person, point) >= request.seen_score)) continue;
      reach = std::max({reach, std::abs(pixel.x), std::abs(pixel.y)});
      if (!first) first = pixel;
      if (pixel.x != first->x || pixel.y != first->y) points_differ = true;
    }
  }
  if (points_differ && reach < kMinPixel) {
    fail("the points reach only ", reach,
         ", like fractions of the image; expected pixels, so multiply x by the width and y by the height");
  }
}

}  // namespace graformer
