#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>

#include "bundle.hpp"
#include "camera.hpp"
#include "graformer/graformer.hpp"
#include "runner.hpp"

namespace graformer {
namespace {

constexpr float kMaxInput = 20;  // no normalised coordinate is this large, and pixels nearly always are
constexpr std::size_t kPeopleAtOnce = 1024;

const char* name_of(Backend backend) {
  return backend == Backend::Fused ? "fused" : backend == Backend::TensorRT ? "tensorrt" : "libtorch";
}

std::unique_ptr<Runner> open([[maybe_unused]] const Bundle& bundle, Backend backend) {
#ifdef GRAFORMER_FUSED
  if (backend == Backend::Fused) return open_fused(bundle);
#endif
#ifdef GRAFORMER_TENSORRT
  if (backend == Backend::TensorRT) return open_tensorrt(bundle);
#endif
#ifdef GRAFORMER_LIBTORCH
  if (backend == Backend::LibTorch) return open_libtorch(bundle);
#endif
  throw Error(std::string("this library was built without the ") + name_of(backend) + " backend");
}

void expect_pointers(const float* inputs, const float* poses, std::size_t count) {
  if (count > 0 && (inputs == nullptr || poses == nullptr)) throw Error("the input or the output is a null pointer");
}

}  // namespace

struct Lifter::State {
  explicit State(const std::filesystem::path& directory)
      : bundle(directory), frontend(bundle), inputs(kPeopleAtOnce * bundle.joints() * 2) {}

  // Calls `step(inputs, batch, poses)` on pieces that the runner can take.
  template <typename Step>
  void in_pieces(const float* from, std::size_t count, float* to, Step step) const {
    for (std::size_t at = 0; at < count; at += runner->max_batch) {
      step(from + at * bundle.joints() * 2, std::min(runner->max_batch, count - at), to + at * bundle.joints() * 3);
    }
  }

  void run(const float* from, std::size_t count, float* to) const {
    in_pieces(from, count, to, [&](auto... piece) { runner->run(piece...); });
    if (!std::all_of(to, to + count * bundle.joints() * 3, [](float value) { return std::isfinite(value); })) {
      throw Error(description + " overflowed on this input; compile with --precision fp32");
    }
  }

  // No backend serves before it has passed the probe poses on this machine.
  void start(Backend wanted) {
    runner = open(bundle, wanted);
    backend = wanted, description = std::string(name_of(wanted)) + " " + runner->artifact.precision;
    const std::vector<float> expected = bundle.probe_outputs();
    std::vector<float> poses(expected.size());
    run(bundle.probe_inputs().data(), bundle.probes, poses.data());
    double drift_mm = 0;
    for (std::size_t n = 0; n < poses.size(); n += 3) {
      drift_mm += std::hypot(poses[n] - expected[n], poses[n + 1] - expected[n + 1], poses[n + 2] - expected[n + 2]);
    }
    drift_mm *= 1000.0 / static_cast<double>(poses.size() / 3);
    if (!(drift_mm <= runner->artifact.probe_limit_mm)) {
      throw Error(description + " drifts " + std::to_string(drift_mm) + " mm on the probe poses, over its limit of " +
                  std::to_string(runner->artifact.probe_limit_mm) + " mm");
    }
  }

  void start_first_that_works() {
    std::vector<Backend> order;
    for (const std::string& name : bundle.backend_order) {
      if (name == "fused" || name == "tensorrt") order.push_back(name == "fused" ? Backend::Fused : Backend::TensorRT);
    }
    order.push_back(Backend::LibTorch);
    std::string causes;
    for (const Backend candidate : order) {
      try {
        return start(candidate);
      } catch (const Error& error) {
        causes += std::string(" ") + name_of(candidate) + ": " + error.what() + ".";
      }
    }
    throw Error("no backend can run the bundle." + causes);
  }

  Bundle bundle;
  Frontend frontend;
  std::unique_ptr<Runner> runner;
  Backend backend = Backend::Auto;
  std::string description;
  std::mutex turn;
  std::vector<float> inputs;
  std::array<Rotation, kPeopleAtOnce> rotations{};
  std::array<bool, kPeopleAtOnce> valid{};
};

Lifter::Lifter(const std::filesystem::path& bundle, Backend backend) : state_(std::make_unique<State>(bundle)) {
  backend == Backend::Auto ? state_->start_first_that_works() : state_->start(backend);
  state_->bundle.files.clear();
}

Lifter::Lifter(Lifter&&) noexcept = default;
Lifter& Lifter::operator=(Lifter&&) noexcept = default;
Lifter::~Lifter() = default;

Backend Lifter::backend() const { return state_->backend; }
const std::string& Lifter::description() const { return state_->description; }
const std::vector<std::string>& Lifter::joint_names() const { return state_->bundle.joint_names; }
std::size_t Lifter::joints() const { return state_->bundle.joints(); }
std::size_t Lifter::points(const Input& input) const { return state_->frontend.check(input)[0].size(); }

void Lifter::run(const float* inputs, std::size_t batch, float* poses) {
  expect_pointers(inputs, poses, batch);
  const float* end = inputs + batch * joints() * 2;
  if (const float* wild = std::find_if(inputs, end, [](float x) { return !(std::abs(x) <= kMaxInput); }); wild != end) {
    throw Error("the input holds " + std::to_string(*wild) + "; run() needs finite, normalised values, lift() pixels");
  }
  const std::lock_guard lock(state_->turn);
  state_->run(inputs, batch, poses);
}

void Lifter::lift(const float* pixels, std::size_t people, const Input& input, float* poses) {
  expect_pointers(pixels, poses, people);
  State& s = *state_;
  const Matrix& matrix = s.frontend.check(input);
  const std::size_t points = matrix[0].size();
  const std::lock_guard lock(s.turn);
  for (std::size_t first = 0; first < people; first += kPeopleAtOnce) {
    const std::size_t count = std::min(kPeopleAtOnce, people - first);
    for (std::size_t n = 0; n < count; ++n) {
      const std::size_t at = (first + n) * points;
      const float* scores = input.scores != nullptr ? input.scores + at : nullptr;
      s.valid[n] = s.frontend.face(pixels + 2 * at, scores, matrix, input, &s.inputs[n * joints() * 2], s.rotations[n]);
    }
    s.run(s.inputs.data(), count, poses);
    for (std::size_t n = 0; n < count; ++n, poses += joints() * 3) {
      if (s.valid[n]) {
        s.frontend.turn_back(s.rotations[n], poses);
      } else {
        std::fill_n(poses, joints() * 3, std::numeric_limits<float>::quiet_NaN());
      }
    }
  }
}

std::vector<float> Lifter::lift(const std::vector<float>& pixels, const Input& input) {
  const std::size_t each = 2 * points(input);
  if (pixels.size() % each != 0) {
    throw Error("got " + std::to_string(pixels.size()) + " values; expected " + std::to_string(each) + " a person");
  }
  std::vector<float> poses(pixels.size() / each * joints() * 3);
  lift(pixels.data(), pixels.size() / each, input, poses.data());
  return poses;
}

void Lifter::enqueue(const float* device_inputs, std::size_t batch, float* device_poses, void* stream) {
  expect_pointers(device_inputs, device_poses, batch);
  const std::lock_guard lock(state_->turn);
  state_->in_pieces(device_inputs, batch, device_poses, [&](auto... piece) { state_->runner->enqueue(piece..., stream); });
}

}  // namespace graformer
