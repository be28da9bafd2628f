#include "bundle.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>

#include "files.hpp"
#include "messages.hpp"
#include "sha256.hpp"

namespace graformer {
namespace {

using Json = nlohmann::json;

constexpr unsigned kFormatVersion = 3, kEntryPointVersion = 1;
constexpr std::uintmax_t kMaxFileBytes = 1 << 30;
constexpr std::size_t kMaxBatch = 1 << 24;

// What the JSON library would take in silence, such as -1 for a count.
struct BadValue {
  std::string cause;
};

unsigned count_of(const Json& value) {
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > kMaxFileBytes) {
    throw BadValue{text("expected a count, got ", value.is_number() ? value.dump() : value.type_name())};
  }
  return value.get<unsigned>();
}

std::string string_of(const Json& value) { return value.get<std::string>(); }
std::string string_in(const Json& object, const char* key) { return string_of(object.at(key)); }
double number_in(const Json& object, const char* key) { return object.at(key).get<double>(); }
unsigned count_in(const Json& object, const char* key) { return count_of(object.at(key)); }

std::vector<std::string> strings_in(const Json& object, const char* key) {
  std::vector<std::string> strings;
  for (const Json& item : object.at(key)) strings.push_back(string_of(item));
  return strings;
}

std::map<std::string, std::string> named_strings_in(const Json& object, const char* key) {
  std::map<std::string, std::string> strings;
  for (const auto& item : object.at(key).items()) strings[item.key()] = string_of(item.value());
  return strings;
}

Artifact parse_artifact(const Json& json) {
  Artifact artifact;
  artifact.target = string_in(json, "target");
  artifact.precision = string_in(json, "precision");
  artifact.file = string_in(json, "file");
  artifact.built_for = string_in(json, "built_for");
  artifact.probe_limit_mm = number_in(json, "probe_limit_mm");
  for (const Json& kernel : json.at("kernels")) {
    artifact.kernels.push_back({string_in(kernel, "file"), string_in(kernel, "entry"), count_in(kernel, "arch"),
                                count_in(kernel, "poses"), count_in(kernel, "threads")});
  }
  if (json.contains("code") && !json["code"].is_null()) {
    const Json& code = json["code"];
    artifact.code.instructions = string_in(code, "instructions");
    artifact.code.arithmetic = string_in(code, "arithmetic");
    artifact.code.code_bytes = count_in(code, "code_bytes");
    artifact.code.scratch_bytes = count_in(code, "scratch_bytes");
    for (const auto& entry : code.at("entries").items()) artifact.code.entries[entry.key()] = count_of(entry.value());
  }
  return artifact;
}

Skeleton parse_skeleton(const Json& manifest) {
  Skeleton skeleton;
  skeleton.name = string_in(manifest.at("skeleton"), "name");
  skeleton.joint_names = strings_in(manifest.at("skeleton"), "joint_names");
  for (const Json& bone : manifest.at("bones")) skeleton.bones.push_back({count_of(bone.at(0)), count_of(bone.at(1))});
  return skeleton;
}

// Whether the bones lead from the root to every joint once, each after its parent's.
bool is_tree(const Skeleton& skeleton) {
  const std::size_t joints = skeleton.joint_names.size();
  if (skeleton.bones.size() + 1 != joints) return false;
  std::vector<bool> reached(joints);
  reached[0] = true;
  for (const auto& [joint, parent] : skeleton.bones) {
    if (joint >= joints || parent >= joints || reached[joint] || !reached[parent]) return false;
    reached[joint] = true;
  }
  return true;
}

// The manifest has a row of weights for each joint, and most of its columns are zero.
Layout parse_layout(const std::string& name, const Json& rows, std::size_t joints) {
  Layout layout;
  layout.name = name;
  layout.points = rows.at(0).size();
  std::vector<float> column(joints);
  for (std::size_t point = 0; point < layout.points; ++point) {
    for (std::size_t joint = 0; joint < joints; ++joint) {
      const auto weight = rows.at(joint).at(point).get<double>();
      if (!(std::abs(weight) <= 1)) throw BadValue{text("the layout ", name, " has a weight of ", weight)};
      column[joint] = static_cast<float>(weight);
    }
    if (std::all_of(column.begin(), column.end(), [](float weight) { return weight == 0; })) continue;
    layout.used.push_back(static_cast<std::int32_t>(point));
    layout.weights.insert(layout.weights.end(), column.begin(), column.end());
  }
  return layout;
}

// Of another version, only that is read.
EntryPoint parse_entry_point(const Json& json) {
  EntryPoint entry_point;
  entry_point.version = count_in(json, "version");
  if (entry_point.version != kEntryPointVersion) return entry_point;
  entry_point.passed = string_in(json, "passed");
  for (const Json& argument : json.at("arguments")) {
    entry_point.arguments.push_back({string_of(argument.at(0)), string_of(argument.at(1))});
  }
  for (const Json& section : json.at("workspace")) {
    entry_point.workspace.push_back({string_of(section.at(0)), string_of(section.at(1)), count_of(section.at(2))});
  }
  return entry_point;
}

LiftProbes parse_lift_probes(const Json& json) {
  LiftProbes probes{string_in(json, "file"), string_in(json, "layout"), count_in(json, "rows"), {}};
  for (const Json& column : json.at("columns")) {
    const double tolerance = column.at(2).is_null() ? 0 : column.at(2).get<double>();
    probes.columns.push_back({string_of(column.at(0)), count_of(column.at(1)), tolerance});
  }
  return probes;
}

}  // namespace

Bundle::Bundle(const std::filesystem::path& directory) : directory_(directory) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(directory / "manifest.json", ignored)) {
    fail(utf8_of(directory), " is not a bundle: it has no manifest.json; make one with `gfdeploy compile`");
  }
  try {
    read_manifest();
  } catch (const Json::exception& error) {
    damaged(text("manifest.json cannot be read (", error.what(), ")"));
  } catch (const BadValue& value) {
    damaged(text("manifest.json cannot be read (", value.cause, ")"));
  }
  check_manifest();
}

void Bundle::read_manifest() {
  const std::string content = unchecked_file("manifest.json");
  const Json manifest = Json::parse(content);
  format_version = count_in(manifest, "format_version");
  if (format_version > kFormatVersion) {
    fail(utf8_of(directory_), " has format version ", format_version, ", newer than ", kFormatVersion,
         "; upgrade this library");
  }
  digests_ = named_strings_in(manifest, "files");
  for (const auto& listed : digests_) file(listed.first);
  if (unchecked_file("manifest.sha256") != sha256_hex(content) + "  manifest.json\n") {
    damaged("manifest.json does not match manifest.sha256");
  }

  precision = string_in(manifest, "precision");
  max_batch = count_in(manifest, "max_batch");
  probes = count_in(manifest, "probes");
  skeleton = parse_skeleton(manifest);
  fov_deg = number_in(manifest.at("normalisation"), "fov_deg");
  backend_order = strings_in(manifest, "backend_order");
  skipped = named_strings_in(manifest, "skipped");
  for (const Json& artifact : manifest.at("artifacts")) artifacts.push_back(parse_artifact(artifact));
  for (const auto& layout : manifest.at("layouts").items()) {
    layouts.push_back(parse_layout(layout.key(), layout.value(), joints()));
  }
  if (!describes_its_code()) return;
  for (const Json& artifact : manifest.at("lift_artifacts")) lift_artifacts.push_back(parse_artifact(artifact));
  for (const auto& entry : manifest.at("entry_points").items()) {
    entry_points_[entry.key()] = parse_entry_point(entry.value());
  }
  takes_height = manifest.at("takes_height").get<bool>();
  lift_probes = parse_lift_probes(manifest.at("lift_probes"));
}

void Bundle::check_manifest() const {
  if (joints() > kMaxJoints || !is_tree(skeleton)) damaged("its bones do not link its joints");
  if (max_batch == 0 || max_batch > kMaxBatch) damaged(text("its largest batch is ", max_batch));
  if (!(fov_deg > 0 && fov_deg < 180)) damaged(text("its field of view is ", fov_deg, " degrees"));
  for (const Layout& layout : layouts) {
    if (layout.used.empty()) damaged("the layout " + layout.name + " uses no point");
  }
}

std::string Bundle::file(const std::string& name) const {
  if (!has_file(name)) damaged("its manifest has no SHA-256 for " + name);
  std::string content = unchecked_file(name);
  if (sha256_hex(content) != digests_.at(name)) damaged(name + " does not match its SHA-256");
  return content;
}

std::string Bundle::unchecked_file(const std::string& name) const try {
  namespace fs = std::filesystem;
  const fs::path path = directory_ / path_from_utf8(name);
  const bool is_plain_name = utf8_of(path.filename()) == name && name.find('\0') == std::string::npos;
  if (!is_plain_name || fs::weakly_canonical(path).parent_path() != fs::canonical(directory_)) {
    damaged("its manifest names " + name + ", which is outside the bundle");
  }
  if (!fs::is_regular_file(path)) damaged(name + " is missing");
  if (fs::file_size(path) > kMaxFileBytes) damaged(name + " is too large");
  return read_file(path);
} catch (const std::filesystem::filesystem_error& error) {
  damaged(text("a file cannot be read (", error.code().message(), "): ", name));
}

// An npy file ends with its values.
std::vector<float> Bundle::float_rows(const std::string& name, std::size_t rows, std::size_t width) const {
  const std::string bytes = file(name);
  if (rows == 0 || width == 0) damaged("its manifest describes nothing in " + name);
  if (rows > bytes.size() / sizeof(float) / width) damaged(name + " is too short");
  std::vector<float> values(rows * width);
  const std::size_t value_bytes = values.size() * sizeof(float);
  std::memcpy(values.data(), bytes.data() + bytes.size() - value_bytes, value_bytes);
  return values;
}

const Layout* Bundle::find_layout(std::string_view name, std::string_view suffix) const {
  for (const Layout& layout : layouts) {
    const std::string_view whole = layout.name;
    if (whole.substr(0, name.size()) == name && whole.substr(name.size()) == suffix) return &layout;
  }
  return nullptr;
}

const EntryPoint& Bundle::entry_point(const char* name) const {
  const auto listed = entry_points_.find(name);
  if (listed == entry_points_.end()) damaged(text("its manifest does not describe ", name));
  if (listed->second.version != kEntryPointVersion) too_new(text(name, " has version ", listed->second.version));
  return listed->second;
}

std::string Bundle::how_to_upgrade() const {
  return "upgrade it with `gfdeploy compile OLD_BUNDLE --precision " + precision + " --out NEW_BUNDLE`";
}

void Bundle::damaged(const std::string& cause) const {
  fail("the bundle ", utf8_of(directory_), " is damaged: ", first_line(cause), "; copy or compile it again");
}

void Bundle::too_new(const std::string& cause) const {
  fail("the bundle ", utf8_of(directory_), " has code that this library cannot call: ", first_line(cause),
       "; upgrade this library");
}

}  // namespace graformer
