#include "lens.hpp"

#include <algorithm>
#include <cmath>

namespace graformer {
namespace {

constexpr int kNewtonSteps = 7;
constexpr double kMinSlope = 0.02;     // of the Jacobian determinant: where it is flatter, the model soon turns back
constexpr double kMaxMiss = 1e-4;      // a tenth of a pixel at a focal length of 1,000
constexpr double kSettledMiss = 1e-5;  // one step from here leaves less than a float can show

struct Cubic {
  double value, slope;
};

// 1 + first t + second t^2 + third t^3, and its derivative.
Cubic cubic(double t, double first, double second, double third) {
  return {1 + t * (first + t * (second + t * third)), first + t * (2 * second + t * (3 * third))};
}

// One step of Newton's method. Gives whether the ray was within `tolerance` even before it.
bool improve(Ray& ray, const Lens& lens, double tolerance) {
  const Bend bend = bend_at(ray.x, ray.y, lens);
  const double miss_x = bend.x - ray.shown_x;
  const double miss_y = bend.y - ray.shown_y;
  const double slope = bend.xx * bend.yy - bend.xy * bend.xy;
  const double inverse = 1 / std::max(slope, kMinSlope);
  ray.x -= (bend.yy * miss_x - bend.xy * miss_y) * inverse;
  ray.y -= (bend.xx * miss_y - bend.xy * miss_x) * inverse;
  return std::abs(miss_x) + std::abs(miss_y) < tolerance && slope > 0 && bend.xx > 0;
}

}  // namespace

Lens::Lens(const LensNumbers& numbers)
    : fx(numbers[0]), fy(numbers[1]), cx(numbers[2]), cy(numbers[3]),
      k1(numbers[4]), k2(numbers[5]), p1(numbers[6]), p2(numbers[7]),
      k3(numbers[8]), k4(numbers[9]), k5(numbers[10]), k6(numbers[11]),
      distorts(std::any_of(numbers.begin() + 4, numbers.end(), [](float number) { return number != 0; })) {}

Bend bend_at(double x, double y, const Lens& lens) {
  const double r2 = x * x + y * y;
  Cubic radial = cubic(r2, lens.k1, lens.k2, lens.k3);
  if (lens.k4 != 0 || lens.k5 != 0 || lens.k6 != 0) {
    const Cubic divisor = cubic(r2, lens.k4, lens.k5, lens.k6);
    radial.value /= divisor.value;
    radial.slope = (radial.slope - radial.value * divisor.slope) / divisor.value;
  }
  const double slope = 2 * radial.slope;  // r2 grows by 2x and 2y
  // OpenCV's formula, with the terms that are multiples of (x, y) gathered into one factor.
  const double factor = radial.value + 2 * (lens.p2 * x + lens.p1 * y);
  Bend bend{};
  bend.x = x * factor + lens.p2 * r2;
  bend.y = y * factor + lens.p1 * r2;
  bend.xx = factor + x * (x * slope + 4 * lens.p2);
  bend.xy = x * y * slope + 2 * (lens.p1 * x + lens.p2 * y);
  bend.yy = factor + y * (y * slope + 4 * lens.p1);
  return bend;
}

void undistort(Ray* rays, std::size_t count, const Lens& lens) {
  // The rays advance together, so that the processor overlaps their steps.
  for (int step = 1; step <= kNewtonSteps; ++step) {
    const double tolerance = step == kNewtonSteps ? kMaxMiss : kSettledMiss;
    for (std::size_t n = 0; n < count; ++n) {
      if (rays[n].real && !rays[n].settled) rays[n].settled = improve(rays[n], lens, tolerance);
    }
  }
  for (std::size_t n = 0; n < count; ++n) rays[n].real = rays[n].settled;
}

}  // namespace graformer
