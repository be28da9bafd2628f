// Lift, track and smooth, as in pipeline.py.
#include <algorithm>

#include "lifter.hpp"
#include "messages.hpp"
#include "smoother.hpp"
#include "tracker.hpp"

namespace graformer {

struct Pipeline::State {
  State(const std::shared_ptr<Lifter::State>& lifter, std::string_view layout_name, const std::optional<Camera>& camera,
        const PipelineOptions& options)
      : model(lifter), layout(layout_name), has_scores(options.has_scores) {
    model->code();  // an old bundle is refused now, and not at the first frame
    const std::size_t point_floats = has_scores ? 3 : 2;
    input.layout = layout;
    input.camera = camera;
    input.side = options.side;
    input.min_score = options.min_score;
    input.max_misfit = options.max_misfit;
    input.point_stride = options.point_stride > 0 ? options.point_stride : point_floats;
    input.person_stride = options.person_stride;
    if (input.point_stride < point_floats) {
      fail("point_stride is ", input.point_stride, ", but a point takes ", point_floats, " floats");
    }
    const Request nobody(model->bundle, nullptr, 0, input);
    nobody.check_rows_hold(point_floats);

    if (options.height_m && !options.smooth) fail("height_m is held by the smoother; expected smooth=True");
    SmootherOptions smoothing;
    smoothing.height_m = options.height_m;
    if (options.smooth) smoother.emplace(model->skeleton, smoothing);
  }

  // Fills in all of the result but its tracks, and `people` for the tracker.
  void lift(const float* points, std::size_t count, const std::int64_t* ids, const Side* sides) {
    Input frame = input;
    if (has_scores && count > 0) frame.scores = points + 2;
    if (sides != nullptr) frame.side = Side::Unknown;
    frame.sides = sides;
    const Request request(model->bundle, points, count, frame);
    const std::size_t joints = model->bundle.joints();
    result.poses.resize(count * joints * 3);
    details.resize(count);
    extents.resize(count);
    model->lift(request, result.poses.data(), details.data(), extents.data());

    people.resize(count);
    result.roots.resize(count * 3);
    result.valid.resize(count);
    result.seen.resize(count * joints);
    for (std::size_t person = 0; person < count; ++person) {
      people[person] = {extents[person], request.is_left(person), ids != nullptr ? ids[person] : -1};
      std::copy_n(details[person].root.begin(), 3, &result.roots[3 * person]);
      result.valid[person] = details[person].valid;
      for (std::size_t j = 0; j < joints; ++j) result.seen[person * joints + j] = details[person].seen[j];
    }
  }

  void track() {
    tracker.update(people);
    result.tracks.clear();
    for (const Tracker::Person& person : people) result.tracks.push_back(person.id);
  }

  void smooth(double time_s) {
    keys.assign(people.size(), std::nullopt);
    for (std::size_t row = 0; row < people.size(); ++row) {
      const Tracker::Person& person = people[row];
      if (person.id >= 0) keys[row].emplace(person.id, person.left, person.has_own_id);
    }
    smoother->update(keys, time_s, result.poses.data(), result.roots.data(), result.valid.data());
  }

  const std::shared_ptr<Lifter::State> model;
  const std::string layout;
  const bool has_scores;
  Input input;
  Tracker tracker;
  std::optional<TrackSmoother> smoother;
  Tracked result;

  // Working memory, with a row for each person.
  std::vector<Details> details;
  std::vector<Extent> extents;
  std::vector<Tracker::Person> people;
  std::vector<std::optional<TrackSmoother::Key>> keys;
};

Pipeline::Pipeline(const Lifter& lifter, std::string_view layout, const std::optional<Camera>& camera,
                   const PipelineOptions& options) {
  unless_moved(lifter.state_, "Lifter");
  state_ = std::make_unique<State>(lifter.state_, layout, camera, options);
}

Pipeline::Pipeline(Pipeline&&) noexcept = default;
Pipeline& Pipeline::operator=(Pipeline&&) noexcept = default;
Pipeline::~Pipeline() = default;

Pipeline::State& Pipeline::state() const { return unless_moved(state_, "Pipeline"); }

const Tracked& Pipeline::update(const float* points, std::size_t people, double time_s, const std::int64_t* ids,
                                const Side* sides) {
  State& live = state();
  check_arrays(people, {points});
  check_time(time_s);
  live.lift(points, people, ids, sides);
  live.track();
  if (live.smoother) live.smooth(time_s);
  return live.result;
}

const Tracked& Pipeline::update(const std::vector<float>& points, double time_s, const std::vector<std::int64_t>& ids) {
  const std::size_t people = people_in(points, Request(state().model->bundle, nullptr, 0, state().input));
  if (!ids.empty() && ids.size() != people) {
    fail("got ", ids.size(), " ids; expected one for each of ", people, " people");
  }
  return update(points.data(), people, time_s, ids.empty() ? nullptr : ids.data());
}

void Pipeline::reset() {
  State& live = state();
  live.tracker = Tracker();
  if (live.smoother) live.smoother->reset();
}

}  // namespace graformer
