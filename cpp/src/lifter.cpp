#include "lifter.hpp"

#include <algorithm>
#include <cmath>

#include "messages.hpp"

namespace graformer {
namespace {

constexpr float kMaxInput = 20;  // no normalised coordinate is this large, and pixels nearly always are
constexpr std::size_t kPeopleAtOnce = 1024;
constexpr unsigned kMaxThreads = 1024;
// The network's inputs are always small, so a result that is not finite is the fault of its arithmetic.
constexpr const char* kOverflow = "the network overflowed on this input; compile it with --precision fp32";

// One person's fault makes only that person NaN. A fault that everybody has is the caller's mistake.
class SharedFault {
 public:
  void add(const Extent& extent, Fault fault, bool is_valid) {
    if (extent.radius_px == 0 && !is_valid) return;
    const bool agrees = !is_valid && (!has_anyone_ || fault == fault_);
    fault_ = agrees ? fault : Fault::None;
    has_anyone_ = true;
  }

  void refuse() const {
    if (fault_ == Fault::Fractions) {
      fail(
          "the points look like fractions of the image; "
          "expected pixels, so multiply x by the width and y by the height");
    }
    if (fault_ == Fault::LargeScores) {
      fail(
          "the scores are far above 1; "
          "expected 0 to 1, so divide them by the detector's full score, or give min_score on their scale");
    }
  }

 private:
  bool has_anyone_ = false;
  Fault fault_ = Fault::None;
};

Details details_of(const LiftCode& code, const LiftCall& call, std::size_t person) {
  Details details{code.valid.row(call, person) != 0, code.roots.row(call, person), code.misfit.row(call, person), {}};
  const auto seen = code.seen.row(call, person);
  for (std::size_t joint = 0; joint < code.seen.row_bytes; ++joint) details.seen[joint] = seen[joint] != 0;
  return details;
}

}  // namespace

Lifter::State::State(const std::filesystem::path& directory, Backend backend, unsigned threads)
    : bundle(directory),
      input_floats(2 * bundle.joints()),
      pose_floats(3 * bundle.joints()),
      skeleton(bundle.skeleton) {
  if (threads > kMaxThreads) fail("threads is ", threads, "; expected at most ", kMaxThreads, ", or 0 for every core");
  try {
    skeleton.code = std::make_shared<const LiftCode>(bundle);
    workspace_.resize(kPeopleAtOnce * skeleton.code->workspace_bytes);
    inputs_.resize(kPeopleAtOnce * input_floats);
    lenses_.resize(kPeopleAtOnce);
    left_.resize(kPeopleAtOnce);
  } catch (const Unavailable& reason) {
    why_no_code_ = reason.what();
  }
  opened = open_backend(bundle, backend, threads);
}

const LiftCode& Lifter::State::code() const {
  if (!skeleton.code) unavailable(why_no_code_);
  return *skeleton.code;
}

DeviceRunner& Lifter::State::device_runner() const {
  if (auto* runner = dynamic_cast<DeviceRunner*>(opened.runner.get())) return *runner;
  std::vector<std::string> sentences = opened.passed_over;
  sentences.insert(sentences.begin(), "device memory needs the fused or TensorRT backend, not " + opened.description);
  unavailable(joined(sentences, ". "));
}

LiftCall Lifter::State::prepare(const Request& request, std::size_t first) {
  LiftCall call;
  call.count = std::min(kPeopleAtOnce, request.people - first);
  call.workspace = workspace_.data();
  call.pixels = request.pixels + request.pixel_strides.at(first, 0);
  call.pixels_person_stride = request.pixel_strides.per_person * sizeof(float);
  call.pixels_point_stride = request.pixel_strides.per_point * sizeof(float);
  if (request.input.scores != nullptr) {
    call.scores = request.input.scores + request.score_strides.at(first, 0);
    call.scores_itemsize = sizeof(float);
    call.scores_person_stride = request.score_strides.per_person * sizeof(float);
    call.scores_point_stride = request.score_strides.per_point * sizeof(float);
  }
  call.use_layout(request.layout);
  for (std::size_t n = 0; n < call.count; ++n) {
    lenses_[n] = request.lens(first + n);
    left_[n] = request.is_left(first + n);
  }
  call.lens = lenses_[0].data();
  call.lens_stride = sizeof(LensNumbers);
  call.left = left_.data();
  call.left_stride = 1;
  call.min_score = request.min_score();
  call.inputs = inputs_.data();
  code().prepare(call);
  return call;
}

void Lifter::State::lift(const Request& request, float* poses, Details* details, Extent* extents) {
  const LiftCode& lift_code = code();
  SharedFault shared_fault;
  const std::lock_guard lock(mutex);
  for (std::size_t first = 0; first < request.people; first += kPeopleAtOnce) {
    LiftCall call = prepare(request, first);
    call.poses = poses + first * pose_floats;
    call.max_misfit = request.input.max_misfit;
    opened.runner->run(call.inputs, call.count, call.poses);
    lift_code.finish(call);
    for (std::size_t n = 0; n < call.count; ++n) {
      if (lift_code.overflowed.row(call, n) != 0) unavailable(kOverflow);
      shared_fault.add(lift_code.extent.row(call, n), lift_code.fault.row(call, n), lift_code.valid.row(call, n) != 0);
      if (details != nullptr) details[first + n] = details_of(lift_code, call, n);
      if (extents != nullptr) extents[first + n] = lift_code.extent.row(call, n);
    }
  }
  shared_fault.refuse();
}

void Lifter::State::locate(const Request& request, const float* poses, float* roots) {
  const LiftCode& lift_code = code();
  const std::lock_guard lock(mutex);
  for (std::size_t first = 0; first < request.people; first += kPeopleAtOnce) {
    LiftCall call = prepare(request, first);
    call.poses = const_cast<float*>(poses) + first * pose_floats;  // this entry point only reads them
    lift_code.locate(call);
    for (std::size_t n = 0; n < call.count; ++n) {
      const std::array<float, 3> root = lift_code.roots.row(call, n);
      std::copy(root.begin(), root.end(), roots + 3 * (first + n));
    }
  }
}

Lifter::Lifter(const std::filesystem::path& bundle, Backend backend, unsigned threads)
    : state_(std::make_shared<State>(bundle, backend, threads)) {}

Lifter::Lifter(Lifter&&) noexcept = default;
Lifter& Lifter::operator=(Lifter&&) noexcept = default;
Lifter::~Lifter() = default;

Lifter::State& Lifter::state() const { return unless_moved(state_, "Lifter"); }

Backend Lifter::backend() const { return state().opened.backend; }
const std::string& Lifter::description() const { return state().opened.description; }
const std::vector<std::string>& Lifter::passed_over() const { return state().opened.passed_over; }
const Skeleton& Lifter::skeleton() const { return state().skeleton; }
const std::vector<std::string>& Lifter::joint_names() const { return skeleton().joint_names; }
std::size_t Lifter::joints() const { return state().bundle.joints(); }

std::size_t Lifter::points(const Input& input) const {
  const Request nobody(state().bundle, nullptr, 0, input);
  return nobody.layout.points;
}

void Lifter::run(const float* inputs, std::size_t batch, float* poses) {
  State& model = state();
  if (batch == 0) return;
  check_arrays(batch, {inputs, poses});
  check_apart(inputs, batch * model.input_floats, poses, batch * model.pose_floats);
  for (std::size_t n = 0; n < batch * model.input_floats; ++n) {
    if (!(std::abs(inputs[n]) <= kMaxInput)) {
      fail("the input holds ", inputs[n], "; run() needs finite, normalised values, and lift() takes pixels");
    }
  }
  const std::lock_guard lock(model.mutex);
  model.opened.runner->run(inputs, batch, poses);
  const auto is_finite = [](float value) { return std::isfinite(value); };
  if (!std::all_of(poses, poses + batch * model.pose_floats, is_finite)) unavailable(kOverflow);
}

void Lifter::lift(const float* pixels, std::size_t people, const Input& input, float* poses, Details* details) {
  State& model = state();
  check_arrays(people, {pixels, poses});
  const Request request(model.bundle, pixels, people, input);
  request.check_apart_from(poses, people * model.pose_floats);
  model.lift(request, poses, details, nullptr);
}

std::vector<float> Lifter::lift(const std::vector<float>& pixels, const Input& input) {
  const std::size_t people = people_in(pixels, Request(state().bundle, nullptr, 0, input));
  std::vector<float> poses(people * state().pose_floats);
  lift(pixels.data(), people, input, poses.data());
  return poses;
}

void Lifter::locate(const float* poses, const float* pixels, std::size_t people, const Input& input, float* roots) {
  State& model = state();
  check_arrays(people, {poses, pixels, roots});
  const Request request(model.bundle, pixels, people, input);
  if (people > 0 && !request.knows_focal_lengths()) {
    fail("placing a person needs the image size and focal_px, or a camera with a focal length");
  }
  request.check_apart_from(roots, 3 * people);
  check_apart(poses, people * model.pose_floats, roots, 3 * people);
  model.locate(request, poses, roots);
}

std::vector<float> Lifter::locate(const std::vector<float>& poses, const std::vector<float>& pixels,
                                  const Input& input) {
  const std::size_t people = people_in(pixels, Request(state().bundle, nullptr, 0, input));
  if (poses.size() != people * state().pose_floats) {
    fail("poses has ", poses.size(), " values; expected ", people * state().pose_floats, ", as lift() gives");
  }
  std::vector<float> roots(3 * people);
  locate(poses.data(), pixels.data(), people, input, roots.data());
  return roots;
}

void Lifter::enqueue(const float* device_inputs, std::size_t batch, float* device_poses, void* stream) {
  State& model = state();
  if (batch == 0) return;
  check_arrays(batch, {device_inputs, device_poses});
  DeviceRunner& runner = model.device_runner();
  check_apart(device_inputs, batch * model.input_floats, device_poses, batch * model.pose_floats);
  const std::lock_guard lock(model.mutex);
  runner.enqueue(device_inputs, batch, device_poses, stream);
}

void Lifter::enqueue_lift(const float* device_pixels, std::size_t people, const Input& input, float* device_poses,
                          void* stream, const DeviceInput& device_input) {
  State& model = state();
  check_arrays(people, {device_pixels, device_poses});
  DeviceRunner& runner = model.device_runner();
  const Request request(model.bundle, device_pixels, people, input, device_input);
  if (people == 0) return;
  request.check_apart_from(device_poses, people * model.pose_floats);
  const std::lock_guard lock(model.mutex);
  runner.enqueue_lift(request, device_poses, stream);
}

}  // namespace graformer
