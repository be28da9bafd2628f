// Causal smoothing. It follows motion/smoothing.py, and tests/data/smoother_vectors.json holds the two alike.
// Its core is the One Euro filter (Casiez, Roussel and Vogel, 2012): steady when a joint is slow, quick when it moves.
#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "bones.hpp"
#include "messages.hpp"
#include "skeleton.hpp"

namespace graformer {
namespace {

constexpr double kForgetAfterS = 1.0;
constexpr double kBridgeS = 0.25;  // how long a track with no pose keeps its last one
constexpr double kLearnBonesS = 2.0;
constexpr double kMinHeightM = 0.3, kMaxHeightM = 2.8;

constexpr double kSwapLeapM = 0.15;
constexpr double kMaxSwapS = 0.5;  // after this, the detector is taken to have been wrong before and right now
constexpr double kSpikeM = 0.03, kMaxAccelerationMS2 = 100.0;

constexpr double kSpeedCutoffHz = 3.0;
constexpr double kLongStepM = 0.1;      // a joint that goes further in a frame has little to gain from its past
constexpr double kDepthSlowness = 0.5;  // the cutoff in depth, over that in the image
constexpr double kLead = 0.5;           // the share of its velocity by which a joint is carried on, to halve the lag
constexpr double kMaxLeadS = 0.1;
constexpr double kDistanceCutoffHz = 0.8;

constexpr std::size_t kDepth = 2;  // the axis

// A root as x / z, y / z and z. There is none until one in front of the camera is given.
using Place = std::optional<Point>;

// The share of the way to its input that a first-order low-pass filter goes in one step.
double filter_gain(double cutoff_hz, double step_s) {
  const double turn = cutoff_hz * (2 * 3.14159265358979323846 * step_s);
  return turn / (1 + turn);
}

double median_of(double a, double b, double c) { return std::clamp(c, std::min(a, b), std::max(a, b)); }

double length_of(double x, double y) { return std::sqrt(x * x + y * y); }

bool all_finite(const float* values, std::size_t count) {
  return std::all_of(values, values + count, [](float value) { return std::isfinite(value); });
}

Place place_of(const float* root) {
  if (root == nullptr || !all_finite(root, 3) || root[kDepth] <= 0) return std::nullopt;
  const double distance = root[kDepth];
  return Point{root[0] / distance, root[1] / distance, distance};
}

const Skeleton& checked_for_smoothing(const Skeleton& skeleton, const SmootherOptions& options) {
  if (skeleton.joint_names.empty()) fail("the skeleton has no joints");
  if (!skeleton.bones.empty() && !is_tree(skeleton)) {
    fail("the skeleton's bones must lead from joint 0 to every other joint, each after its parent's");
  }
  if (!(options.min_cutoff_hz > 0 && options.beta >= 0)) {
    fail("the cutoff is ", options.min_cutoff_hz, " and beta ", options.beta, "; expected above 0 and at least 0");
  }
  if (!options.height_m) return skeleton;
  if (!(*options.height_m >= kMinHeightM && *options.height_m <= kMaxHeightM)) {
    fail("the height is ", *options.height_m, "; expected metres, from ", kMinHeightM, " to ", kMaxHeightM);
  }
  if (!is_body(skeleton)) {
    fail("a height sets the bones of a body, not those of a ", skeleton.name, " skeleton; leave it out");
  }
  return skeleton;
}

}  // namespace

struct Smoother::State {
  struct Track {
    double time_s = 0;  // of its last pose
    double age_s = 0;
    double samples = 1;    // how many poses the bone lengths are the mean of
    double swapped_s = 0;  // how long the detector has had left and right swapped
    Pose given;            // the last pose given, with swaps undone
    Pose pose;             // filtered
    Pose velocity;
    std::vector<double> lengths;
    Place root;
    Point root_velocity{};  // in metres a second
  };

  State(const Skeleton& skeleton, const SmootherOptions& chosen)
      : options(chosen),
        bones(checked_for_smoothing(skeleton, chosen)),
        joints(skeleton.joint_names.size()),
        given(joints),
        expected(joints),
        shown(joints),
        measured(joints) {}

  void forget_ended_tracks() {
    for (auto track = tracks.begin(); track != tracks.end();) {
      const bool has_ended = time_s - track->second.time_s > kForgetAfterS;
      track = has_ended ? tracks.erase(track) : std::next(track);
    }
  }

  // A finite pose, and optionally its root, moves a track on or begins it.
  void take_in(std::int64_t id, const float* pose, const float* root) {
    for (std::size_t j = 0; j < joints; ++j) given[j] = {pose[3 * j], pose[3 * j + 1], pose[3 * j + 2]};
    const auto [entry, is_new] = tracks.try_emplace(id);
    Track& track = entry->second;
    if (is_new) {
      begin(track, root);
    } else {
      advance(track, root);
    }
    track.given = given;
    track.time_s = time_s;
  }

  void begin(Track& track, const float* root) const {
    track.pose = given;
    track.velocity.resize(joints);
    track.lengths.resize(joints);
    bones.measure(given, track.lengths);
    track.root = place_of(root);
  }

  void advance(Track& track, const float* root) {
    const double step_s = time_s - track.time_s;
    const double lead_s = std::min(step_s, kMaxLeadS);
    for (std::size_t j = 0; j < joints; ++j) {
      for (std::size_t axis = 0; axis < 3; ++axis) {
        expected[j][axis] = track.pose[j][axis] + track.velocity[j][axis] * lead_s;
      }
    }

    // The network gives a swapped person the wrong depth, so that is held until the swap is over.
    const bool may_undo = track.swapped_s < kMaxSwapS;
    const bool looks_swapped = undo_swaps(may_undo);
    const bool swapped = looks_swapped && may_undo;
    track.swapped_s = looks_swapped ? track.swapped_s + step_s : 0;
    for (std::size_t j = 0; j < joints; ++j) {
      if (swapped) given[j][kDepth] = track.pose[j][kDepth];
      filter_joint(track, j, step_s);
    }

    track.age_s += step_s;
    if (track.age_s <= kLearnBonesS) {
      track.samples += 1;
      bones.measure(track.pose, measured);
      for (std::size_t j = 0; j < joints; ++j) track.lengths[j] += (measured[j] - track.lengths[j]) / track.samples;
    }
    if (root != nullptr) filter_root(track, place_of(root), swapped, step_s);
  }

  // Finds the parts whose sides fit far better exchanged, and exchanges them if it may. Gives whether there were any.
  bool undo_swaps(bool may_undo) {
    bool found_any = false;
    for (const SidedPart& part : bones.sided_parts()) {
      double straight = 0;
      double crossed = 0;
      for (const auto& [left, right] : part) {
        for (std::size_t axis = 0; axis < kDepth; ++axis) {
          const double across = given[left][axis] - given[right][axis];
          const double expected_across = expected[left][axis] - expected[right][axis];
          straight += (across - expected_across) * (across - expected_across);
          crossed += (across + expected_across) * (across + expected_across);
        }
      }
      const auto pairs = static_cast<double>(part.size());
      if (std::sqrt(straight / pairs) <= 2 * std::sqrt(crossed / pairs) + kSwapLeapM) continue;
      found_any = true;
      if (!may_undo) continue;
      for (const auto& [left, right] : part) std::swap(given[left], given[right]);
    }
    return found_any;
  }

  void filter_joint(Track& track, std::size_t j, double step_s) const {
    Point& place = track.pose[j];
    Point& velocity = track.velocity[j];
    const double speed_gain = filter_gain(kSpeedCutoffHz, step_s);
    const auto velocity_towards = [&](double goal, std::size_t axis) {
      return velocity[axis] + speed_gain * ((goal - place[axis]) / step_s - velocity[axis]);
    };

    // A joint may stray from the median only as far as a limb can accelerate.
    const double most_stray = kSpikeM + kMaxAccelerationMS2 / 2 * step_s * step_s;
    Point target{};
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const double median = median_of(given[j][axis], track.given[j][axis], expected[j][axis]);
      target[axis] = std::clamp(given[j][axis], median - most_stray, median + most_stray);
    }

    // The speed in the image sets the cutoff, in depth too: what happens in depth alone is mostly noise.
    const double speed = length_of(velocity_towards(target[0], 0), velocity_towards(target[1], 1));
    const double cutoff_hz = options.min_cutoff_hz + options.beta * speed * (1 + speed * step_s / kLongStepM);
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const double gain = filter_gain(axis == kDepth ? kDepthSlowness * cutoff_hz : cutoff_hz, step_s);
      const double start = place[axis] + kLead * (expected[j][axis] - place[axis]);
      const double filtered = start + gain * (target[axis] - start);
      velocity[axis] = velocity_towards(filtered, axis);
      place[axis] = filtered;
    }
  }

  // A One Euro filter for the ray, and for the distance a slow alpha-beta filter, which follows a walk.
  void filter_root(Track& track, const Place& given_place, bool swapped, double step_s) const {
    if (!track.root) track.root = given_place;
    if (!track.root) return;
    Point& root = *track.root;
    Point& velocity = track.root_velocity;
    const Point target = given_place.value_or(root);

    for (std::size_t axis = 0; axis < kDepth; ++axis) {
      const double speed = (target[axis] - root[axis]) * root[kDepth] / step_s;
      velocity[axis] += filter_gain(kSpeedCutoffHz, step_s) * (speed - velocity[axis]);
    }
    const double cutoff_hz = options.min_cutoff_hz + options.beta * length_of(velocity[0], velocity[1]);
    for (std::size_t axis = 0; axis < kDepth; ++axis) {
      root[axis] += filter_gain(cutoff_hz, step_s) * (target[axis] - root[axis]);
    }

    const double gain = filter_gain(kDistanceCutoffHz, step_s);
    const double walked = velocity[kDepth] * step_s;
    const double surprise = swapped ? 0 : target[kDepth] - root[kDepth] - walked;
    velocity[kDepth] += gain * gain * surprise / step_s;
    root[kDepth] += walked + gain * (2 - gain) * surprise;
  }

  // Writes a track's pose with its bone lengths, and optionally its root.
  void show(const Track& track, float* pose, float* root) {
    const double scale = options.height_m ? *options.height_m / std::max(bones.height_m(track.lengths), 1e-9) : 1;
    bones.hold(track.pose, track.lengths, scale, shown);
    for (std::size_t n = 0; n < 3 * joints; ++n) pose[n] = static_cast<float>(shown[n / 3][n % 3]);
    if (root == nullptr) return;
    constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();
    const auto [x, y, distance] = track.root.value_or(Point{kUnknown, kUnknown, kUnknown});
    root[0] = static_cast<float>(x * distance * scale);
    root[1] = static_cast<float>(y * distance * scale);
    root[2] = static_cast<float>(distance * scale);
  }

  const SmootherOptions options;
  const Bones bones;
  const std::size_t joints;
  double time_s = -std::numeric_limits<double>::infinity();
  std::map<std::int64_t, Track> tracks;

  // Working memory, so that only a new track allocates.
  Pose given, expected, shown;
  std::vector<double> measured;
  std::vector<std::int64_t> sorted_ids;
};

Smoother::Smoother(const Skeleton& skeleton, const SmootherOptions& options)
    : state_(std::make_unique<State>(skeleton, options)) {}

Smoother::Smoother(Smoother&&) noexcept = default;
Smoother& Smoother::operator=(Smoother&&) noexcept = default;
Smoother::~Smoother() = default;

void Smoother::update(float* poses, std::size_t people, const std::int64_t* tracks, double time_s, float* roots) {
  State& state = *state_;
  if (people > 0 && (poses == nullptr || tracks == nullptr)) fail("the poses or the tracks are a null pointer");
  if (!(std::isfinite(time_s) && time_s > state.time_s)) {
    fail("the time is ", time_s, " s; expected one after the last frame's, ", state.time_s, " s");
  }
  state.time_s = time_s;
  state.forget_ended_tracks();
  state.sorted_ids.assign(tracks, tracks + people);
  std::sort(state.sorted_ids.begin(), state.sorted_ids.end());

  for (std::size_t person = 0; person < people; ++person) {
    const std::int64_t id = tracks[person];
    const auto [first, last] = std::equal_range(state.sorted_ids.begin(), state.sorted_ids.end(), id);
    if (last - first > 1) continue;  // an id that repeats is no id
    float* pose = poses + person * 3 * state.joints;
    float* root = roots != nullptr ? roots + 3 * person : nullptr;
    if (all_finite(pose, 3 * state.joints)) state.take_in(id, pose, root);
    const auto track = state.tracks.find(id);
    if (track != state.tracks.end() && time_s - track->second.time_s <= kBridgeS) state.show(track->second, pose, root);
  }
}

}  // namespace graformer
