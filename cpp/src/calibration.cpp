// A camera from a calibration file, under the keys and with the errors of pose/calibration.py.
#include <algorithm>
#include <cmath>

#include "document.hpp"
#include "files.hpp"
#include "messages.hpp"

namespace graformer {
namespace {

constexpr std::uintmax_t kMaxCalibrationBytes = 1 << 20;
constexpr const char* kExpectedFiles = "; expected a calibration from OpenCV, ROS, Kalibr, RealSense or Open3D";
constexpr const char* kDecimalComma = "; write decimals with a point, not a comma";

// The keys of each value, best first, in lower case and without punctuation. a+b is a list with a key for each number.
constexpr const char* kMatrixKeys = "intrinsics cameramatrix intrinsicmatrix mtx k matrix fx+fy+cx+cy fx+fy+ppx+ppy";
constexpr const char* kDistortionKeys =
    "distortioncoefficients distortioncoeffs distortionparameters distortionparams distortioncoefs "
    "distcoeffs distcoeff distcoefs distcoef distcoefficients distortions distortion dist d coeffs "
    "k1+k2+p1+p2+k3+k4+k5+k6 k1+k2+p1+p2+k3 k1+k2+p1+p2";
constexpr const char* kSizeKeys = "imagewidth+imageheight width+height imagesize resolution size";
constexpr const char* kLensKeys = "distortionmodel model";
constexpr const char* kFisheyeKeys = "fisheyemodel fisheye";
// How the names of OpenCV's standard lens end.
constexpr const char* kStandardLenses = "plumbbob rationalpolynomial radtan opencv brownconrady pinhole none";
constexpr const char* kOtherProjections = "omni ds eucm fisheye opencvfisheye";

std::vector<std::string> split(const std::string& words, char separator = ' ') {
  std::istringstream stream(words);
  std::vector<std::string> parts;
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

bool is_one_of(const std::string& word, const char* words) {
  const std::vector<std::string> listed = split(words);
  return std::count(listed.begin(), listed.end(), word) > 0;
}

bool ends_with(std::string_view word, std::string_view end) {
  return word.size() >= end.size() && word.substr(word.size() - end.size()) == end;
}

std::string plain_name(const std::string& name) {
  std::string plain;
  for (char letter : name) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
    if ((letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9')) plain += letter;
  }
  return plain.substr(0, 60);
}

Node with_plain_keys(Node map) {
  for (Node& item : map.items) item.key = plain_name(item.key);
  return map;
}

// Null if the map lacks it. Of a key that repeats, the last counts.
const Node* field(const Node& map, std::string_view key) {
  const auto item = std::find_if(map.items.rbegin(), map.items.rend(), [&](const Node& one) { return one.key == key; });
  return item != map.items.rend() ? &*item : nullptr;
}

// What stands under the first of a value's keys that the map has.
std::optional<Node> find_value(const Node& map, const char* spellings) {
  if (map.items.empty()) return std::nullopt;
  for (const std::string& spelling : split(spellings)) {
    const std::vector<std::string> keys = split(spelling, '+');
    Node list{Node::Kind::List, "", {}, ""};
    for (const std::string& key : keys) {
      if (const Node* value = field(map, key)) list.items.push_back(*value);
    }
    if (list.items.size() == keys.size()) return keys.size() > 1 ? list : list.items[0];
  }
  return std::nullopt;
}

// The fields of the file's only camera, or of the named one. A camera's section inherits what stands outside it.
Node chosen_camera(const Node& document, std::string_view name) {
  Node outer{Node::Kind::Map, "", {}, ""};
  std::vector<Node> cameras;
  for (const Node& item : document.items) {
    const Node section = with_plain_keys(item);
    const bool is_camera = item.kind == Node::Kind::Map && find_value(section, kMatrixKeys);
    (is_camera ? cameras : outer.items).push_back(is_camera ? section : item);
  }
  outer = with_plain_keys(outer);
  if (find_value(outer, kMatrixKeys)) return outer;
  if (cameras.empty()) fail("it holds no camera_matrix", kExpectedFiles);

  std::vector<const Node*> chosen;
  std::vector<std::string> listed;
  for (const Node& camera : cameras) {
    const Node* own_name = field(camera, "name");
    if (name.empty() || camera.key == name || (own_name != nullptr && own_name->text == name)) {
      chosen.push_back(&camera);
    }
    listed.push_back("'" + camera.key + "'");
  }
  if (chosen.size() != 1) fail("its cameras are ", first_line(joined(listed, ", ")), "; pick one by its name");
  outer.items.insert(outer.items.end(), chosen[0]->items.begin(), chosen[0]->items.end());
  return outer;
}

double number_of(const Node& node, const char* name) {
  std::istringstream stream(node.text);
  stream.imbue(std::locale::classic());
  double number = 0;
  if (!(stream >> number) || !stream.eof()) fail(name, " holds something that is not a number");
  return number;
}

// The numbers in a list, a list of rows, or a matrix as OpenCV and ROS write one. `counts` are those that it may have.
std::vector<double> numbers_of(const Node& value, const char* name, const char* counts) {
  const std::string expected = joined(split(counts), " or ");
  const Node* rows = value.kind == Node::Kind::Map ? field(value, "data") : &value;
  if (rows == nullptr || rows->kind != Node::Kind::List) fail(name, " must be a list of ", expected, " numbers");
  std::vector<double> numbers;
  for (const Node& row : rows->items) {
    if (row.kind == Node::Kind::List) {
      for (const Node& cell : row.items) numbers.push_back(number_of(cell, name));
    } else {
      numbers.push_back(number_of(row, name));
    }
  }
  if (!is_one_of(text(numbers.size()), counts)) fail(name, " has ", numbers.size(), " numbers; expected ", expected);

  const auto count = static_cast<double>(numbers.size());
  const double height = field(value, "rows") != nullptr ? number_of(*field(value, "rows"), name) : count;
  const double width = field(value, "cols") != nullptr ? number_of(*field(value, "cols"), name) : 1;
  if (height * width != count) fail(name, " has ", count, " numbers for ", height, " x ", width, kDecimalComma);
  return numbers;
}

std::array<double, 9> matrix_in(const Node& fields) {
  const Node* projection = field(fields, "cameramodel");  // the same key may name the camera's make
  if (projection != nullptr && is_one_of(plain_name(projection->text), kOtherProjections)) {
    fail("its camera model, ", plain_name(projection->text), ", is not supported; undistort the points first");
  }
  const std::vector<double> values = numbers_of(*find_value(fields, kMatrixKeys), "the camera matrix", "9 4");
  if (values.size() == 4) return {values[0], 0, values[2], 0, values[1], values[3], 0, 0, 1};
  // As Open3D and MATLAB store it.
  const bool by_columns = field(fields, "intrinsicmatrix") != nullptr && (values[6] != 0 || values[7] != 0);
  std::array<double, 9> matrix{};
  for (std::size_t n = 0; n < matrix.size(); ++n) matrix[n] = values[by_columns ? n % 3 * 3 + n / 3 : n];
  return matrix;
}

// Throws unless the lens model is OpenCV's standard one. Gives whether the file says so, or only leaves it open.
bool check_lens_model(const Node& fields) {
  const std::optional<Node> named = find_value(fields, kLensKeys);
  const std::optional<Node> fisheye = find_value(fields, kFisheyeKeys);
  // `model` is the lens only in RealSense's files.
  const bool names_a_lens =
      named && (field(fields, "distortionmodel") != nullptr || field(fields, "coeffs") != nullptr);
  std::string lens = names_a_lens ? plain_name(named->text) : "";
  if (fisheye && !is_one_of(plain_name(fisheye->text), "0 false")) lens = "fisheye";
  if (lens.empty()) return fisheye || field(fields, "p1") != nullptr;
  for (const std::string& standard : split(kStandardLenses)) {
    if (ends_with(lens, standard)) return true;
  }
  fail("its lens model, ", lens, ", is not supported; undistort the points first");
}

// Ignoring a value of such a name might silently leave the lens's distortion out.
bool hints_at_distortion(const std::string& key) {
  if (key.find("dist") != key.npos || key.find("coef") != key.npos) return !ends_with(key, "model");
  return key == "k1" || key == "k2" || key == "p1" || key == "p2";
}

std::vector<double> distortion_in(const Node& fields) {
  const bool is_standard_model = check_lens_model(fields);
  const std::optional<Node> given = find_value(fields, kDistortionKeys);
  if (!given) {
    for (const Node& item : fields.items) {
      if (!hints_at_distortion(item.key)) continue;
      fail("it has '", item.key, "'; expected the distortion as one list, distortion_coefficients");
    }
    return {};
  }
  const std::vector<double> coefficients = numbers_of(*given, "the distortion", "0 4 5 8 12 14");
  if (coefficients == std::vector<double>(coefficients.size())) return coefficients;
  if (std::all_of(coefficients.begin(), coefficients.end(), [](double one) { return one == std::round(one); })) {
    fail("its distortion is all whole numbers", kDecimalComma);
  }
  if (coefficients.size() == 4 && !is_standard_model) {
    fail(
        "it has four distortion coefficients, as OpenCV's fisheye model does, which is not supported; "
        "if they are k1, k2, p1, p2, add a 0 for k3");
  }
  return coefficients;
}

// Empty if the file does not give it.
std::vector<double> image_size_in(const Node& fields) {
  std::optional<Node> size = find_value(fields, kSizeKeys);
  if (size && size->kind == Node::Kind::Map && field(*size, "data") == nullptr) {
    size = find_value(with_plain_keys(*size), kSizeKeys);
  }
  return size ? numbers_of(*size, "the image size", "2") : std::vector<double>();
}

// Whether a line begins as `name =` does.
bool is_toml(const std::string& content) {
  constexpr const char* kNameLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
  for (const std::string& line : split(content, '\n')) {
    const std::size_t name = line.find_first_not_of(" \t");
    const std::size_t after_name = line.find_first_not_of(" \t", line.find_first_not_of(kNameLetters, name));
    if (after_name != line.npos && after_name > name && line[after_name] == '=') return true;
  }
  return false;
}

void refuse_pythons_formats(const std::string& content) {
  const char* format = nullptr;
  if (is_toml(content)) format = "TOML";
  if (content.rfind("<", 0) == 0 || content.rfind("\xEF\xBB\xBF<", 0) == 0) format = "XML";
  if (content.rfind("PK", 0) == 0) format = "an npz";
  if (format == nullptr) return;
  fail("it is ", format, ", which only Python reads; save its camera_matrix and distortion as JSON or YAML");
}

Camera camera_in(const std::string& content, std::string_view name) {
  refuse_pythons_formats(content);
  const Node document = parse_document(content);
  if (document.kind != Node::Kind::Map) fail("it holds no named values", kExpectedFiles);
  const Node fields = chosen_camera(document, name);
  const std::array<double, 9> matrix = matrix_in(fields);
  const std::vector<double> distortion = distortion_in(fields);
  const std::vector<double> size = image_size_in(fields);
  if (size.empty()) return Camera::from_opencv(matrix, distortion);
  if (size[0] == 0) fail("image_size must be positive, got 0");  // from_opencv would take that for unknown
  return Camera::from_opencv(matrix, distortion, size[0], size[1]);
}

}  // namespace

Camera Camera::load(const std::filesystem::path& file, std::string_view name) {
  std::error_code unreadable;  // read_file reports that
  if (std::filesystem::file_size(file, unreadable) > kMaxCalibrationBytes && !unreadable) {
    fail(utf8_of(file), ": it is over 1 MB, too large for a calibration file");
  }
  const std::string content = read_file(file);
  try {
    return camera_in(content, name);
  } catch (const Error& error) {
    fail(utf8_of(file), ": ", error.what());
  }
}

}  // namespace graformer
