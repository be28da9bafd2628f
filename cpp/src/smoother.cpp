#include "smoother.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "messages.hpp"
#include "request.hpp"

namespace graformer {
namespace {

constexpr double kForgetAfterS = 1;  // as in motion/live_filter.py, whose step begins afresh by then
constexpr double kMinHeightM = 0.3, kMaxHeightM = 2.8;

void check_code(const Skeleton& skeleton) {
  const LiftCode* code = skeleton.code.get();
  if (code == nullptr || code->skeleton.joint_names != skeleton.joint_names || code->skeleton.bones != skeleton.bones) {
    fail(
        "the skeleton has no code to smooth with; expected a Lifter's skeleton(), unchanged, from a bundle of format "
        "3 or later, which `gfdeploy compile OLD_BUNDLE --out NEW_BUNDLE` makes");
  }
}

void check_options(const SmootherOptions& options, const LiftCode& code) {
  const bool are_finite = std::isfinite(options.min_cutoff_hz) && std::isfinite(options.beta);
  if (!(are_finite && options.min_cutoff_hz > 0 && options.beta >= 0)) {
    fail("the cutoff is ", options.min_cutoff_hz, " and beta ", options.beta, "; expected above 0 and at least 0");
  }
  if (!options.height_m) return;
  if (!(*options.height_m >= kMinHeightM && *options.height_m <= kMaxHeightM)) {
    fail("the height is ", *options.height_m, "; expected metres, from ", kMinHeightM, " to ", kMaxHeightM);
  }
  if (!code.takes_height) {
    fail("a height sets the bones of a body, not those of a ", code.skeleton.name, " skeleton; leave it out");
  }
}

}  // namespace

void check_time(double time_s) {
  if (!std::isfinite(time_s)) fail("the time is ", time_s, " s; expected a finite number");
}

TrackSmoother::TrackSmoother(const Skeleton& skeleton, const SmootherOptions& options)
    : code_(skeleton.code), options_(options) {
  check_code(skeleton);
  check_options(options, *code_);
}

void TrackSmoother::update(const std::vector<std::optional<Key>>& keys, double time_s, float* poses, float* roots,
                           std::uint8_t* valid) {
  for (auto track = tracks_.begin(); track != tracks_.end();) {
    const double unseen_s = time_s - track->second.time_s;
    track = unseen_s < 0 || unseen_s > kForgetAfterS ? tracks_.erase(track) : std::next(track);
  }
  if (keys.empty()) return;
  states_.assign(keys.size(), nullptr);
  for (std::size_t person = 0; person < keys.size(); ++person) {
    if (!keys[person]) continue;
    Track& track = tracks_[*keys[person]];
    track.time_s = time_s;
    track.state.resize(code_->track_bytes);
    states_[person] = track.state.data();
  }

  LiftCall call;
  call.count = keys.size();
  call.states = states_.data();
  call.poses = poses;
  call.roots = roots;
  call.valid = valid;
  call.time_s = time_s;
  call.min_cutoff_hz = options_.min_cutoff_hz;
  call.beta = options_.beta;
  call.height_m = options_.height_m.value_or(std::numeric_limits<double>::quiet_NaN());
  code_->smooth(call);
}

struct Smoother::State {
  TrackSmoother tracks;
  std::size_t pose_floats;

  // Working memory.
  std::vector<std::int64_t> sorted_ids = {};
  std::vector<std::optional<TrackSmoother::Key>> keys = {};
};

Smoother::Smoother(const Skeleton& skeleton, const SmootherOptions& options)
    : state_(new State{TrackSmoother(skeleton, options), 3 * skeleton.joint_names.size()}) {}

Smoother::Smoother(Smoother&&) noexcept = default;
Smoother& Smoother::operator=(Smoother&&) noexcept = default;
Smoother::~Smoother() = default;

Smoother::State& Smoother::state() const { return unless_moved(state_, "Smoother"); }

void Smoother::update(float* poses, std::size_t people, const std::int64_t* tracks, double time_s, float* roots) {
  State& live = state();
  check_arrays(people, {poses, tracks});
  if (roots != nullptr) check_apart(poses, people * live.pose_floats, roots, 3 * people);
  check_time(time_s);
  live.sorted_ids.assign(tracks, tracks + people);
  std::sort(live.sorted_ids.begin(), live.sorted_ids.end());
  live.keys.assign(people, std::nullopt);
  for (std::size_t person = 0; person < people; ++person) {
    const auto [first, end] = std::equal_range(live.sorted_ids.begin(), live.sorted_ids.end(), tracks[person]);
    if (end - first == 1) live.keys[person].emplace(tracks[person], false, true);  // an id that repeats is no id
  }
  live.tracks.update(live.keys, time_s, poses, roots, nullptr);
}

void Smoother::reset() { state().tracks.reset(); }

}  // namespace graformer
