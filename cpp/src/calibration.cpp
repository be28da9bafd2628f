// A camera from a calibration file, under the names that pose/calibration.py knows.
#include <algorithm>
#include <initializer_list>

#include "files.hpp"
#include "messages.hpp"
#include "yaml.hpp"

namespace graformer {
namespace {

using Names = std::initializer_list<std::string_view>;

constexpr std::uintmax_t kMaxCalibrationBytes = 1 << 20;
constexpr const char* kExpectedFiles = "; expected OpenCV's YAML or JSON, or ROS's camera_info";

// Names are compared in lower case, and without punctuation.
std::string plain_name(const std::string& name) {
  std::string plain;
  for (char letter : name.substr(0, 60)) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
    if ((letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9')) plain += letter;
  }
  return plain;
}

bool is_one_of(std::string_view name, Names names) { return std::count(names.begin(), names.end(), name) > 0; }

bool starts_with_one_of(std::string_view name, Names starts) {
  return std::any_of(starts.begin(), starts.end(), [&](auto start) { return name.substr(0, start.size()) == start; });
}

// The value under the first of `names` that a map has, or null. Of a name that repeats, the last counts.
const YamlNode* field(const YamlNode& map, Names names) {
  for (const std::string_view name : names) {
    for (auto item = map.items.rbegin(); item != map.items.rend(); ++item) {
      if (plain_name(item->key) == name) return &*item;
    }
  }
  return nullptr;
}

double number_of(const YamlNode& node, const char* name) {
  std::istringstream stream(node.text);
  stream.imbue(std::locale::classic());
  double number = 0;
  if (!(stream >> number) || !stream.eof()) fail(name, " holds something that is not a number");
  return number;
}

// The numbers in a list, a list of rows, or a matrix as OpenCV and ROS write one.
std::vector<double> numbers_of(const YamlNode& value, const char* name) {
  const YamlNode* rows = value.kind == YamlNode::Kind::Map ? field(value, {"data"}) : &value;
  if (rows == nullptr || rows->kind != YamlNode::Kind::List) fail(name, " must be a list of numbers");
  std::vector<double> numbers;
  for (const YamlNode& row : rows->items) {
    if (row.kind == YamlNode::Kind::List) {
      for (const YamlNode& cell : row.items) numbers.push_back(number_of(cell, name));
    } else {
      numbers.push_back(number_of(row, name));
    }
  }
  return numbers;
}

template <std::size_t Count>
std::array<double, Count> exact_numbers_of(const YamlNode& value, const char* name) {
  const std::vector<double> numbers = numbers_of(value, name);
  if (numbers.size() != Count) fail(name, " has ", numbers.size(), " numbers; expected ", Count);
  std::array<double, Count> exact{};
  std::copy(numbers.begin(), numbers.end(), exact.begin());
  return exact;
}

std::array<double, 9> matrix_in(const YamlNode& fields) {
  const YamlNode* matrix = field(fields, {"cameramatrix", "intrinsicmatrix", "intrinsics", "mtx", "k", "matrix"});
  if (matrix == nullptr) fail("it holds no camera_matrix", kExpectedFiles);
  return exact_numbers_of<9>(*matrix, "the camera matrix");
}

// Throws unless the lens model is OpenCV's standard one. Gives whether the file says so, or only leaves it open.
bool check_lens_model(const YamlNode& fields) {
  const YamlNode* named = field(fields, {"distortionmodel"});
  const YamlNode* fisheye = field(fields, {"fisheyemodel", "fisheye"});
  std::string model = named != nullptr ? plain_name(named->text) : "";
  if (fisheye != nullptr && !is_one_of(plain_name(fisheye->text), {"0", "false"})) model = "fisheye";
  const Names standard{"plumbbob", "rationalpolynomial", "radtan", "opencv", "brownconrady", "pinhole", "none", ""};
  if (!is_one_of(model, standard)) fail("its lens model, ", model, ", is not supported; undistort the points first");
  return !model.empty() || field(fields, {"fisheyemodel"}) != nullptr;
}

bool names_coefficient_list(const std::string& name) {
  if (name.find_first_of("0123456789") != name.npos) return false;
  return is_one_of(name, {"d", "dist", "distortion", "distortions"}) ||
         starts_with_one_of(name, {"distcoef", "distparam", "distortioncoef", "distortionparam"});
}

// Ignoring a value of such a name might silently leave the lens's distortion out.
bool hints_at_distortion(const std::string& name) {
  constexpr std::string_view kModel = "model";
  if (name.size() >= kModel.size() && name.substr(name.size() - kModel.size()) == kModel) return false;
  return is_one_of(name, {"k1", "k2", "p1", "p2"}) || name.find("dist") != name.npos || name.find("coef") != name.npos;
}

std::vector<double> distortion_in(const YamlNode& fields) {
  const bool is_standard_model = check_lens_model(fields);
  for (const YamlNode& item : fields.items) {
    const std::string name = plain_name(item.key);
    if (!names_coefficient_list(name)) continue;
    std::vector<double> coefficients = numbers_of(*field(fields, {name}), "the distortion");
    if (coefficients.size() == 4 && coefficients != std::vector<double>(4) && !is_standard_model) {
      fail("it has four distortion coefficients, as OpenCV's fisheye model does, which is not supported; "
           "if they are k1, k2, p1, p2, add a 0 for k3");
    }
    return coefficients;
  }
  for (const YamlNode& item : fields.items) {
    const std::string name = plain_name(item.key);
    if (hints_at_distortion(name)) {
      fail("it has '", name, "'; expected the distortion as one list, distortion_coefficients");
    }
  }
  return {};
}

std::optional<std::array<double, 2>> image_size_in(const YamlNode& fields) {
  const YamlNode* width = field(fields, {"imagewidth", "width"});
  const YamlNode* height = field(fields, {"imageheight", "height"});
  if (width != nullptr && height != nullptr) {
    return std::array{number_of(*width, "the image size"), number_of(*height, "the image size")};
  }
  const YamlNode* size = field(fields, {"imagesize", "resolution", "size"});
  if (size == nullptr) return std::nullopt;
  if (size->kind == YamlNode::Kind::Map && field(*size, {"data"}) == nullptr) return image_size_in(*size);
  return exact_numbers_of<2>(*size, "the image size");
}

Camera camera_in(const std::string& content) {
  if (starts_with_one_of(content, {"PK"})) fail("it is an npz, which only Python reads", kExpectedFiles);
  if (starts_with_one_of(content, {"<"})) {
    fail("it is XML; have OpenCV save it under a name that ends in .yaml or .json");
  }
  const YamlNode fields = parse_yaml(content);
  if (fields.kind != YamlNode::Kind::Map) fail("it holds no named values", kExpectedFiles);
  const std::array<double, 9> matrix = matrix_in(fields);
  const std::vector<double> distortion = distortion_in(fields);
  const auto size = image_size_in(fields);
  if (!size) return Camera::from_opencv(matrix, distortion);
  const auto [width, height] = *size;
  if (width == 0) fail("the image's width must be positive, got 0");  // from_opencv would take that for unknown
  return Camera::from_opencv(matrix, distortion, width, height);
}

}  // namespace

Camera Camera::load(const std::filesystem::path& file) {
  std::error_code unreadable;  // read_file reports that
  if (std::filesystem::file_size(file, unreadable) > kMaxCalibrationBytes && !unreadable) {
    fail(file.string(), ": it is over 1 MB, too large for a calibration file");
  }
  const std::string content = read_file(file);
  try {
    return camera_in(content);
  } catch (const Error& error) {
    fail(file.string(), ": ", error.what());
  }
}

}  // namespace graformer
