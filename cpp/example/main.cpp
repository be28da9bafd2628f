// Lifts one person, then times loading, the bare network, lift and a Pipeline.
//   lift_example BUNDLE [BATCH [THREADS]]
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
double print_times(const char* call, std::size_t batch, std::vector<double> times_us) {
  times_us.erase(times_us.begin(), times_us.begin() + static_cast<std::ptrdiff_t>(times_us.size() / 10));
  std::sort(times_us.begin(), times_us.end());
  const auto percentile = [&](std::size_t rank) { return times_us[(times_us.size() - 1) * rank / 100]; };
  std::printf("%-8s batch %zu, host to host: median %.1f us, p90 %.1f us, p99 %.1f us\n", call, batch, percentile(50),
              percentile(90), percentile(99));
  return percentile(50);
}

void print_latency(graformer::Lifter& lifter, const graformer::Input& input, std::size_t batch) {
  std::vector<float> pixels(batch * kPerson.size());
  std::vector<float> normalised(batch * lifter.joints() * 2);
  std::vector<float> poses(batch * lifter.joints() * 3);
  const auto wobble = [](std::size_t n) { return std::sin(static_cast<float>(n)); };
  for (std::size_t n = 0; n < pixels.size(); ++n) pixels[n] = kPerson[n % kPerson.size()] + 10 * wobble(n);
  for (std::size_t n = 0; n < normalised.size(); ++n) normalised[n] = wobble(n);

  // The people stand side by side, as a detector's rows of x, y and score.
  graformer::Pipeline pipeline(lifter, input.layout, graformer::Camera(input.width, input.height));
  std::vector<float> rows;
  for (std::size_t n = 0; n < pixels.size(); n += 2) {
    const auto place = static_cast<float>(n / kPerson.size()) / static_cast<float>(batch);
    rows.insert(rows.end(), {pixels[n] + 800 * place, pixels[n + 1], 0.9f});
  }

  // The three take turns, so that whatever else the machine does slows them alike.
  std::vector<double> run_us, lift_us, pipeline_us;
  const auto end = Clock::now() + std::chrono::seconds(1);
  for (int frame = 0; frame < 10 || Clock::now() < end; ++frame) {
    run_us.push_back(microseconds_of([&] { lifter.run(normalised.data(), batch, poses.data()); }));
    lift_us.push_back(microseconds_of([&] { lifter.lift(pixels.data(), batch, input, poses.data()); }));
    pipeline_us.push_back(microseconds_of([&] { pipeline.update(rows, frame / 30.0); }));
  }
  const double run_median_us = print_times("run", batch, run_us);
  const double lift_median_us = print_times("lift", batch, lift_us);
  const double pipeline_median_us = print_times("pipeline", batch, pipeline_us);
  std::printf("lift takes %.3f times as long as the bare network, and the pipeline %.3f\n",
              lift_median_us / run_median_us, pipeline_median_us / run_median_us);
}

}  // namespace

int main(int argc, char** argv) try {
  const int batch = argc > 2 ? std::atoi(argv[2]) : 64;
  const int threads = argc > 3 ? std::atoi(argv[3]) : 0;
  if (argc < 2 || batch < 1 || threads < 0) throw graformer::Error("usage: lift_example BUNDLE [BATCH [THREADS]]");

  const auto began = Clock::now();
  graformer::Lifter lifter(argv[1], graformer::Backend::Auto, static_cast<unsigned>(threads));
  const double load_ms = microseconds_since(began) / 1000;

  const graformer::Input input{"coco17", 1920, 1080};
  print_pose(lifter, lifter.lift(kPerson, input));

  for (const std::string& cause : lifter.passed_over()) std::printf("passed over %s\n", cause.c_str());
  std::printf("%s, loaded in %.0f ms\n", lifter.description().c_str(), load_ms);
  print_latency(lifter, input, static_cast<std::size_t>(batch));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
