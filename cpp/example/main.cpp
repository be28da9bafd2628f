// Lifts one person, then times loading, the bare network, lift and a Pipeline, through C++ and through C.
//   lift_example BUNDLE [BATCH [THREADS]]
#include <graformer/graformer.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>

#include "person.hpp"

namespace {

using Clock = std::chrono::steady_clock;

double microseconds_since(Clock::time_point began) {
  return std::chrono::duration<double, std::micro>(Clock::now() - began).count();
}

template <typename Call>
double microseconds_of(Call call) {
  const auto began = Clock::now();
  call();
  return microseconds_since(began);
}

// Prints the percentiles of the times, less the first tenth, which warms up. Gives the median.
double print_times(const char* api, const char* call, std::size_t batch, std::vector<double> times_us) {
  times_us.erase(times_us.begin(), times_us.begin() + static_cast<std::ptrdiff_t>(times_us.size() / 10));
  std::sort(times_us.begin(), times_us.end());
  const auto percentile = [&](std::size_t rank) { return times_us[(times_us.size() - 1) * rank / 100]; };
  std::printf("%-3s %-8s batch %zu, host to host: median %.1f us, p90 %.1f us, p99 %.1f us\n", api, call, batch,
              percentile(50), percentile(90), percentile(99));
  return percentile(50);
}

// What is timed: people who stand side by side.
struct Scene {
  Scene(std::size_t count, std::size_t joints)
      : people(count), pixels(people * kPerson.size()), normalised(people * joints * 2), poses(people * joints * 3) {
    const auto wobble = [](std::size_t n) { return std::sin(static_cast<float>(n)); };
    for (std::size_t n = 0; n < pixels.size(); ++n) pixels[n] = kPerson[n % kPerson.size()] + 10 * wobble(n);
    for (std::size_t n = 0; n < normalised.size(); ++n) normalised[n] = wobble(n);
    for (std::size_t n = 0; n < pixels.size(); n += 2) {
      const auto place = static_cast<float>(n / kPerson.size()) / static_cast<float>(people);
      rows.insert(rows.end(), {pixels[n] + 800 * place, pixels[n + 1], 0.9f});
    }
  }

  std::size_t people;
  std::vector<float> pixels, normalised, poses;
  std::vector<float> rows;  // of x, y and score
};

// The three calls are interleaved, so that whatever else the machine does slows them alike.
template <typename Run, typename Lift, typename Update>
void print_latencies(const char* api, std::size_t batch, Run run, Lift lift, Update update) {
  std::vector<double> run_us, lift_us, pipeline_us;
  const auto end = Clock::now() + std::chrono::milliseconds(500);
  for (int frame = 0; frame < 10 || Clock::now() < end; ++frame) {
    run_us.push_back(microseconds_of(run));
    lift_us.push_back(microseconds_of(lift));
    pipeline_us.push_back(microseconds_of([&] { update(frame / 30.0); }));
  }
  const double run_median_us = print_times(api, "run", batch, run_us);
  const double lift_median_us = print_times(api, "lift", batch, lift_us);
  const double pipeline_median_us = print_times(api, "pipeline", batch, pipeline_us);
  std::printf("%-3s lift takes %.3f times as long as the bare network, and the pipeline %.3f\n", api,
              lift_median_us / run_median_us, pipeline_median_us / run_median_us);
}

void time_cpp(graformer::Lifter& lifter, Scene& scene) {
  const graformer::Input input{"coco17", 1920, 1080};
  graformer::Pipeline pipeline(lifter, "coco17", graformer::Camera(1920, 1080));
  const auto run = [&] { lifter.run(scene.normalised.data(), scene.people, scene.poses.data()); };
  const auto lift = [&] { lifter.lift(scene.pixels.data(), scene.people, input, scene.poses.data()); };
  const auto update = [&](double time_s) { pipeline.update(scene.rows, time_s); };
  print_latencies("C++", scene.people, run, lift, update);
}

void check(graformer_status status) {
  if (status != GRAFORMER_OK) throw graformer::Error(graformer_last_error());
}

void time_c(const char* bundle, unsigned threads, Scene& scene) {
  graformer_lifter* lifter = nullptr;
  graformer_camera* camera = nullptr;
  graformer_pipeline* pipeline = nullptr;
  check(graformer_lifter_load(bundle, "auto", threads, &lifter));
  check(graformer_camera_create(1920, 1080, 0, &camera));
  check(graformer_pipeline_create(lifter, "coco17", camera, nullptr, &pipeline));
  graformer_input input{};
  input.layout = "coco17";
  input.camera = camera;
  graformer_tracked tracked{};

  float* const poses = scene.poses.data();
  const auto run = [&] { check(graformer_run(lifter, scene.normalised.data(), scene.people, poses)); };
  const auto lift = [&] { check(graformer_lift(lifter, scene.pixels.data(), scene.people, &input, poses, nullptr)); };
  const auto update = [&](double time_s) {
    check(graformer_pipeline_update(pipeline, scene.rows.data(), scene.people, time_s, nullptr, nullptr, &tracked));
  };
  print_latencies("C", scene.people, run, lift, update);

  graformer_pipeline_destroy(pipeline);
  graformer_camera_destroy(camera);
  graformer_lifter_destroy(lifter);
}

}  // namespace

int main(int argc, char** argv) try {
  const int batch = argc > 2 ? std::atoi(argv[2]) : 64;
  const int threads = argc > 3 ? std::atoi(argv[3]) : 0;
  if (argc < 2 || batch < 1 || threads < 0) throw graformer::Error("usage: lift_example BUNDLE [BATCH [THREADS]]");

  const auto began = Clock::now();
  graformer::Lifter lifter(argv[1], graformer::Backend::Auto, static_cast<unsigned>(threads));
  const double load_ms = microseconds_since(began) / 1000;

  print_pose(lifter, lifter.lift(kPerson, {"coco17", 1920, 1080}));

  for (const std::string& cause : lifter.passed_over()) std::printf("passed over %s\n", cause.c_str());
  std::printf("%s, loaded in %.0f ms\n", lifter.description().c_str(), load_ms);
  Scene scene(static_cast<std::size_t>(batch), lifter.joints());
  time_cpp(lifter, scene);
  time_c(argv[1], static_cast<unsigned>(threads), scene);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
