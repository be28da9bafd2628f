// How the drivers talk to the Python tests: settings are NAME=VALUE arguments, arrays are files of raw floats in the
// working directory (NAME.in and NAME.out), and an error is its message and status 2.
#pragma once

#include <cstdio>
#include <fstream>
#include <graformer/graformer.hpp>

using Floats = std::vector<float>;

inline Floats read_array(const std::string& name) {
  if (!std::filesystem::exists(name + ".in")) return {};
  Floats values(std::filesystem::file_size(name + ".in") / sizeof(float));
  std::ifstream file(name + ".in", std::ios::binary);
  file.read(reinterpret_cast<char*>(values.data()), static_cast<std::streamsize>(values.size() * sizeof(float)));
  return values;
}

inline void write_array(const std::string& name, const Floats& values) {
  std::ofstream file(name + ".out", std::ios::binary);
  file.write(reinterpret_cast<const char*>(values.data()), static_cast<std::streamsize>(values.size() * sizeof(float)));
}

class Settings {
 public:
  Settings(int argc, char** argv) : words_(argv, argv + argc) {}

  // Empty if it was not given.
  std::string text(const std::string& name) const {
    for (const std::string& word : words_) {
      if (word.rfind(name + "=", 0) == 0) return word.substr(name.size() + 1);
    }
    return "";
  }

  bool has(const std::string& name) const { return !text(name).empty(); }
  double number(const std::string& name, double otherwise = 0) const {
    return has(name) ? std::stod(text(name)) : otherwise;
  }
  std::size_t count(const std::string& name) const { return static_cast<std::size_t>(number(name)); }

  graformer::Lifter lifter() const {
    using graformer::Backend;
    Backend backend = Backend::Auto;
    if (text("backend") == "fused") backend = Backend::Fused;
    if (text("backend") == "tensorrt") backend = Backend::TensorRT;
    if (text("backend") == "fused-cpu") backend = Backend::FusedCpu;
    if (text("backend") == "libtorch") backend = Backend::LibTorch;
    return graformer::Lifter(text("bundle"), backend, static_cast<unsigned>(count("threads")));
  }

 private:
  std::vector<std::string> words_;
};

// From twelve lens numbers, for a 1920x1080 image.
inline graformer::Camera camera_of(const float* lens) {
  const std::vector<double> distortion(lens + 4, lens + 12);
  return graformer::Camera::from_opencv({lens[0], 0, lens[2], 0, lens[1], lens[3], 0, 0, 1}, distortion, 1920, 1080);
}

// The arguments of lift, and the arrays that they point to.
struct LiftArguments {
  explicit LiftArguments(const Settings& settings) : people(settings.count("people")), layout(settings.text("layout")) {
    using graformer::Side;
    Side side = Side::Unknown;
    if (settings.has("side")) side = settings.text("side") == "left" ? Side::Left : Side::Right;
    std::optional<float> min_score;
    if (settings.has("min_score")) min_score = static_cast<float>(settings.number("min_score"));
    const float* first_score = scores.empty() ? nullptr : scores.data();
    const double width = settings.number("width");
    const double height = settings.number("height");
    // Programs rely on this order.
    input = {layout, width, height, settings.number("focal_px"), first_score, side, min_score};

    input.max_misfit = static_cast<float>(settings.number("max_misfit", input.max_misfit));
    input.point_stride = settings.count("point_stride");
    input.person_stride = settings.count("person_stride");
    if (settings.has("scores_at")) input.scores = pixels.data() + settings.count("scores_at");
    if (const Floats lens = read_array("camera"); !lens.empty()) input.camera = camera_of(lens.data());
    const Floats lenses = read_array("cameras");
    for (std::size_t n = 0; n < lenses.size(); n += 12) cameras.push_back(camera_of(&lenses[n]));
    if (!cameras.empty()) input.cameras = cameras.data();
    for (const float left : read_array("left")) sides.push_back(left != 0 ? Side::Left : Side::Right);
    if (!sides.empty()) input.sides = sides.data();
  }

  std::size_t people;
  std::string layout;
  Floats pixels = read_array("pixels");
  Floats scores = read_array("scores");
  std::vector<graformer::Camera> cameras;
  std::vector<graformer::Side> sides;
  graformer::Input input;
};
