// OpenCV's lens model, in both directions, as in pose/lens.py. Points are on the plane z = 1.
#pragma once

#include <array>
#include <cstddef>

namespace graformer {

// fx, fy, cx, cy, k1, k2, p1, p2, k3, k4, k5, k6. With fx at 0 there is no camera.
using LensNumbers = std::array<float, 12>;

struct Lens {
  explicit Lens(const LensNumbers& numbers);

  bool is_camera() const { return fx != 0; }

  double fx, fy, cx, cy, k1, k2, p1, p2, k3, k4, k5, k6;
  bool distorts;
};

// Where a ray is seen, and the derivatives of that place by the ray. Their matrix is symmetric.
struct Bend {
  double x, y, xx, xy, yy;
};

Bend bend_at(double x, double y, const Lens& lens);

// One of a person's points, on its way from the image to a ray.
struct Ray {
  double shown_x, shown_y;  // where the lens shows it
  double x, y;              // the ray itself, which starts there too
  bool real;                // false for a missing point
  bool settled = false;
};

// Moves each real ray to where it was before the lens bent it. One that the lens cannot have shown is no longer real.
void undistort(Ray* rays, std::size_t count, const Lens& lens);

}  // namespace graformer
