#include <algorithm>
#include <cmath>
#include <mutex>

#include "backends.hpp"
#include "geometry.hpp"
#include "messages.hpp"

namespace graformer {
namespace {

constexpr float kMaxInput = 20;  // no normalised coordinate is this large, and pixels nearly always are
constexpr std::size_t kPeopleAtOnce = 1024;

void check_pointers(std::size_t count, std::initializer_list<const float*> arrays) {
  if (count > 0 && std::count(arrays.begin(), arrays.end(), nullptr) > 0) {
    fail("the input or the output is a null pointer");
  }
}

std::size_t people_in(const std::vector<float>& pixels, const Bundle& bundle, const Input& input) {
  const Request nobody(bundle, nullptr, 0, input);
  const std::size_t each = nobody.pixel_strides.per_person;
  const std::size_t last_y = nobody.pixel_strides.at(0, nobody.layout.points - 1) + 1;
  if (last_y >= each) fail("person_stride is ", each, ", but a person's points take ", last_y + 1, " floats");
  if (pixels.size() % each != 0) fail("got ", pixels.size(), " values; expected ", each, " a person");
  return pixels.size() / each;
}

}  // namespace

struct Lifter::State {
  State(const std::filesystem::path& directory, Backend backend, unsigned threads)
      : bundle(directory),
        opened(open_backend(bundle, backend, threads)),
        input_floats(2 * bundle.joints()),
        pose_floats(3 * bundle.joints()),
        geometry(bundle),
        prepared(kPeopleAtOnce, Prepared(bundle.joints())),
        inputs(kPeopleAtOnce * input_floats) {}

  // The network's inputs are always small, so a result that is not finite is the fault of its arithmetic.
  void run_checked(const float* from, std::size_t batch, float* poses) const {
    opened.runner->run(from, batch, poses);
    if (!std::all_of(poses, poses + batch * pose_floats, [](float value) { return std::isfinite(value); })) {
      fail(opened.description, " overflowed on this input; compile with --precision fp32");
    }
  }

  DeviceRunner& device_runner() const {
    if (auto* runner = dynamic_cast<DeviceRunner*>(opened.runner.get())) return *runner;
    std::vector<std::string> sentences = opened.passed_over;
    sentences.insert(sentences.begin(), "device memory needs the fused or TensorRT backend, not " + opened.description);
    throw Error(joined(sentences, ". "));
  }

  const Bundle bundle;
  const OpenBackend opened;
  const std::size_t input_floats, pose_floats;

  std::mutex turn;  // guards the runner and all that follows
  Geometry geometry;
  std::vector<Prepared> prepared;
  std::vector<float> inputs;
};

Lifter::Lifter(const std::filesystem::path& bundle, Backend backend, unsigned threads)
    : state_(std::make_unique<State>(bundle, backend, threads)) {}

Lifter::Lifter(Lifter&&) noexcept = default;
Lifter& Lifter::operator=(Lifter&&) noexcept = default;
Lifter::~Lifter() = default;

Backend Lifter::backend() const { return state_->opened.backend; }
const std::string& Lifter::description() const { return state_->opened.description; }
const std::vector<std::string>& Lifter::passed_over() const { return state_->opened.passed_over; }
const Skeleton& Lifter::skeleton() const { return state_->bundle.skeleton; }
const std::vector<std::string>& Lifter::joint_names() const { return skeleton().joint_names; }
std::size_t Lifter::joints() const { return state_->bundle.joints(); }

std::size_t Lifter::points(const Input& input) const {
  const Request nobody(state_->bundle, nullptr, 0, input);
  return nobody.layout.points;
}

void Lifter::run(const float* inputs, std::size_t batch, float* poses) {
  if (batch == 0) return;
  check_pointers(batch, {inputs, poses});
  for (std::size_t n = 0; n < batch * state_->input_floats; ++n) {
    if (!(std::abs(inputs[n]) <= kMaxInput)) {
      fail("the input holds ", inputs[n], "; run() needs finite, normalised values, and lift() takes pixels");
    }
  }
  const std::lock_guard lock(state_->turn);
  state_->run_checked(inputs, batch, poses);
}

void Lifter::lift(const float* pixels, std::size_t people, const Input& input, float* poses, Details* details) {
  check_pointers(people, {pixels, poses});
  State& state = *state_;
  const Request request(state.bundle, pixels, people, input);
  const std::lock_guard lock(state.turn);
  bool anyone_valid = false;
  for (std::size_t first = 0; first < people; first += kPeopleAtOnce) {
    const std::size_t batch = std::min(kPeopleAtOnce, people - first);
    float* batch_poses = poses + first * state.pose_floats;
    for (std::size_t n = 0; n < batch; ++n) {
      state.geometry.prepare(request, first + n, state.prepared[n], &state.inputs[n * state.input_floats]);
    }
    state.run_checked(state.inputs.data(), batch, batch_poses);
    for (std::size_t n = 0; n < batch; ++n) {
      float* pose = batch_poses + n * state.pose_floats;
      const Details person = state.geometry.finish(state.prepared[n], input.max_misfit, pose);
      if (person.valid) anyone_valid = true;
      if (details != nullptr) details[first + n] = person;
    }
  }
  if (!anyone_valid) refuse_fractions(request);
}

std::vector<float> Lifter::lift(const std::vector<float>& pixels, const Input& input) {
  const std::size_t people = people_in(pixels, state_->bundle, input);
  std::vector<float> poses(people * state_->pose_floats);
  lift(pixels.data(), people, input, poses.data());
  return poses;
}

void Lifter::locate(const float* poses, const float* pixels, std::size_t people, const Input& input, float* roots) {
  check_pointers(people, {poses, pixels, roots});
  State& state = *state_;
  const Request request(state.bundle, pixels, people, input);
  if (people > 0 && !request.knows_focal_lengths()) {
    fail("placing a person needs the image size and focal_px, or a camera with a focal length");
  }
  const std::lock_guard lock(state.turn);
  Prepared& prepared = state.prepared[0];
  for (std::size_t person = 0; person < people; ++person) {
    state.geometry.prepare(request, person, prepared, state.inputs.data());
    const std::array<float, 3> root = state.geometry.locate(prepared, poses + person * state.pose_floats);
    std::copy(root.begin(), root.end(), roots + 3 * person);
  }
}

std::vector<float> Lifter::locate(const std::vector<float>& poses, const std::vector<float>& pixels,
                                  const Input& input) {
  const std::size_t people = people_in(pixels, state_->bundle, input);
  if (poses.size() != people * state_->pose_floats) {
    fail("poses has ", poses.size(), " values; expected ", people * state_->pose_floats, ", as lift() gives");
  }
  std::vector<float> roots(3 * people);
  locate(poses.data(), pixels.data(), people, input, roots.data());
  return roots;
}

void Lifter::enqueue(const float* device_inputs, std::size_t batch, float* device_poses, void* stream) {
  if (batch == 0) return;
  check_pointers(batch, {device_inputs, device_poses});
  const std::lock_guard lock(state_->turn);
  state_->device_runner().enqueue(device_inputs, batch, device_poses, stream);
}

void Lifter::enqueue_lift(const float* device_pixels, std::size_t people, const Input& input, float* device_poses,
                          void* stream, const DeviceInput& device_input) {
  check_pointers(people, {device_pixels, device_poses});
  DeviceRunner& runner = state_->device_runner();
  const Request request(state_->bundle, device_pixels, people, input, device_input);
  if (people == 0) return;
  const std::lock_guard lock(state_->turn);
  runner.enqueue_lift(request, device_poses, stream);
}

}  // namespace graformer
