// A camera from its numbers, with the checks of pose/camera.py.
#include <algorithm>
#include <cmath>
#include <iomanip>

#include "messages.hpp"

namespace graformer {
namespace {

constexpr double kDegree = 3.14159265358979323846 / 180;
constexpr double kMaxViewDeg = 150;  // no lens that OpenCV's standard model describes is wider
constexpr double kMaxCameraNumber = 1e9;
constexpr std::size_t kCoefficients = 8;

void check_finite(double value, const char* name) {
  if (!(std::abs(value) < kMaxCameraNumber)) fail(name, " must be finite and below 1e9, got ", value);
}

void check_positive(double value, const char* name) {
  check_finite(value, name);
  if (value <= 0) fail(name, " must be positive, got ", value);
}

void check_focal_lengths(double fx, double fy, double width, double height) {
  check_positive(fx, "focal_px");
  check_positive(fy, "focal_px");
  const double view_deg = 2 * std::atan(std::max(width / fx, height / fy) / 2) / kDegree;
  if (view_deg > kMaxViewDeg) {
    fail("no camera has a focal length of ", std::min(fx, fy), " px at this image size: it would see ",
         std::round(view_deg), " degrees. If that is millimetres, multiply by the image's width over the sensor's");
  }
  const double stretch = std::max(fx, fy) / std::min(fx, fy);
  if (stretch > 4) {
    fail("one focal length is ", std::setprecision(3), stretch, " times the other; expected fx and fy to be alike");
  }
}

void check_principal_point(double cx, double cy, double width, double height) {
  if (std::abs(cx / width - 0.5) > 1.5 || std::abs(cy / height - 0.5) > 1.5) {
    fail("the principal point is far outside the image; expected it in the same pixels as the size");
  }
  if (std::max(std::abs(cx), std::abs(cy)) <= 1) {
    fail("the principal point is at the image's corner; expected pixels, near the image's centre");
  }
}

void check_matrix(const std::array<double, 9>& matrix) {
  for (const double value : matrix) check_finite(value, "the camera matrix");
  if (std::max({std::abs(matrix[6]), std::abs(matrix[7]), std::abs(matrix[8] - 1)}) > 1e-6) {
    fail("the camera matrix must end with the row 0, 0, 1; if it is MATLAB's, transpose it");
  }
  if (std::abs(matrix[1]) > 0.005 * std::abs(matrix[0]) || std::abs(matrix[3]) > 0.005 * std::abs(matrix[4])) {
    const double skew = std::max(std::abs(matrix[1]), std::abs(matrix[3]));
    fail("the camera matrix has a skew of ", skew, "; expected fx, 0, cx and 0, fy, cy");
  }
}

void check_coefficients(const std::vector<double>& distortion) {
  constexpr std::array<std::size_t, 6> kCounts{0, 4, 5, 8, 12, 14};
  if (std::count(kCounts.begin(), kCounts.end(), distortion.size()) == 0) {
    fail("distortion has ", distortion.size(), " coefficients; expected OpenCV's 4, 5 or 8");
  }
  for (std::size_t n = 0; n < distortion.size(); ++n) {
    check_finite(distortion[n], "distortion");
    if (n >= kCoefficients && distortion[n] != 0) {
      fail("the thin prism and tilted sensor models are not supported; undistort the points first");
    }
  }
}

// Where OpenCV's lens model shows the ray (x, 0, 1), along that axis.
double distorted(double x, const std::array<double, 12>& lens) {
  const auto [fx, fy, cx, cy, k1, k2, p1, p2, k3, k4, k5, k6] = lens;
  const double r2 = x * x;
  const double radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)));
  return x * radial + 3 * p2 * r2;
}

// Real calibrations often turn back on themselves near the image's corners, but never near its middle.
void check_unfolded(const std::array<double, 12>& lens, double width, double height) {
  const double half_view = std::min(width / lens[0], height / lens[1]) / 2;
  const double step = half_view / 10;
  for (int n = 0; n < 5; ++n) {
    const double growth = (distorted((n + 1) * step, lens) - distorted(n * step, lens)) / step;
    if (!(growth > 0 && growth < 10)) {
      fail("no lens has this distortion, which tears the image apart; expected k1, k2, p1, p2, k3");
    }
  }
}

}  // namespace

Camera::Camera(double width, double height, double focal_px)
    : width_(width), height_(height), lens_{focal_px, focal_px, width / 2, height / 2} {
  check_positive(width, "image_size");
  check_positive(height, "image_size");
  if (focal_px != 0) check_focal_lengths(focal_px, focal_px, width, height);
}

Camera Camera::from_opencv(const std::array<double, 9>& matrix, const std::vector<double>& distortion, double width,
                           double height) {
  check_matrix(matrix);
  check_coefficients(distortion);
  const double fx = matrix[0];
  const double fy = matrix[4];
  const double cx = matrix[2];
  const double cy = matrix[5];
  Camera camera = width == 0 && height == 0 ? Camera(2 * cx, 2 * cy) : Camera(width, height);
  check_focal_lengths(fx, fy, camera.width_, camera.height_);
  check_principal_point(cx, cy, camera.width_, camera.height_);
  camera.lens_ = {fx, fy, cx, cy};
  std::copy_n(distortion.begin(), std::min(distortion.size(), kCoefficients), camera.lens_.end() - kCoefficients);
  check_unfolded(camera.lens_, camera.width_, camera.height_);
  return camera;
}

std::array<float, 12> Camera::lens_numbers(double fov_deg) const {
  std::array<float, 12> numbers{};
  for (std::size_t n = 0; n < numbers.size(); ++n) numbers[n] = static_cast<float>(lens_[n]);
  if (!knows_focal_length()) {
    const double assumed_px = std::max(width_, height_) / (2 * std::tan(fov_deg * kDegree / 2));
    std::fill_n(numbers.begin(), 2, static_cast<float>(assumed_px));
  }
  return numbers;
}

}  // namespace graformer
