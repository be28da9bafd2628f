// Lifts one person, then times a batch of people.   lift_example BUNDLE [BATCH]
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <graformer/graformer.hpp>

namespace {

// A standing person in COCO's order, in a 1920x1080 image.
const std::vector<float> kPerson = {960, 250, 972, 238, 948, 238, 990, 246, 930, 246, 1035, 335, 885, 335, 1065, 450, 855,
                                    450, 1070, 555, 870, 540, 1005, 560, 915, 560, 1012, 730, 908, 730, 1015, 900, 905, 900};

void print_latency(graformer::Lifter& lifter, const graformer::Input& input, std::size_t batch) {
  using Clock = std::chrono::steady_clock;
  std::vector<float> pixels(batch * kPerson.size()), poses(batch * lifter.joints() * 3);
  for (std::size_t n = 0; n < pixels.size(); ++n) pixels[n] = kPerson[n % kPerson.size()] + 10 * std::sin(float(n));
  std::vector<double> times_us;
  for (const auto end = Clock::now() + std::chrono::seconds(1); times_us.size() < 10 || Clock::now() < end;) {
    const auto began = Clock::now();
    lifter.lift(pixels.data(), batch, input, poses.data());
    times_us.push_back(std::chrono::duration<double, std::micro>(Clock::now() - began).count());
  }
  times_us.erase(times_us.begin(), times_us.begin() + long(times_us.size() / 10));  // warm-up
  std::sort(times_us.begin(), times_us.end());
  const auto percentile = [&](std::size_t p) { return times_us[(times_us.size() - 1) * p / 100]; };
  std::printf("%s, batch %zu, host to host: median %.1f us, p90 %.1f us, p99 %.1f us\n", lifter.description().c_str(),
              batch, percentile(50), percentile(90), percentile(99));
}

}  // namespace

int main(int argc, char** argv) try {
  const long batch = argc > 2 ? std::atol(argv[2]) : 64;
  if (argc < 2 || batch < 1) throw graformer::Error("usage: lift_example BUNDLE [BATCH]");

  graformer::Lifter lifter(argv[1]);
  const graformer::Input input{"coco17", 1920, 1080};
  const std::vector<float> pose = lifter.lift(kPerson, input);

  for (std::size_t j = 0; j < lifter.joints(); ++j) {
    std::printf("%-15s %7.3f %7.3f %7.3f\n", lifter.joint_names()[j].c_str(), pose[3 * j], pose[3 * j + 1], pose[3 * j + 2]);
  }
  print_latency(lifter, input, std::size_t(batch));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
