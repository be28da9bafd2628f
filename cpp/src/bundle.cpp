#include "bundle.hpp"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "files.hpp"
#include "messages.hpp"
#include "sha256.hpp"
#include "skeleton.hpp"

namespace graformer {
namespace {

using Json = nlohmann::json;

constexpr int kFormatVersion = 3;
constexpr std::uintmax_t kMaxFileBytes = 1 << 30;

std::string string_in(const Json& object, const char* key) { return object.at(key).get<std::string>(); }
double number_in(const Json& object, const char* key) { return object.at(key).get<double>(); }
unsigned count_in(const Json& object, const char* key) { return object.at(key).get<unsigned>(); }

std::vector<std::string> strings_in(const Json& object, const char* key) {
  std::vector<std::string> strings;
  for (const Json& item : object.at(key)) strings.push_back(item.get<std::string>());
  return strings;
}

std::map<std::string, std::string> named_strings_in(const Json& object, const char* key) {
  std::map<std::string, std::string> strings;
  for (const auto& item : object.at(key).items()) strings[item.key()] = item.value().get<std::string>();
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
    artifact.code.network_entry = count_in(code.at("entries"), "network");
  }
  return artifact;
}

Skeleton parse_skeleton(const Json& manifest) {
  Skeleton skeleton;
  skeleton.name = string_in(manifest.at("skeleton"), "name");
  skeleton.joint_names = strings_in(manifest.at("skeleton"), "joint_names");
  for (const Json& bone : manifest.at("bones")) {
    skeleton.bones.push_back({bone.at(0).get<unsigned>(), bone.at(1).get<unsigned>()});
  }
  return skeleton;
}

Normalisation parse_normalisation(const Json& json) {
  Normalisation normalisation;
  normalisation.radius = number_in(json, "radius");
  normalisation.min_score = number_in(json, "min_score");
  normalisation.min_joint_share = number_in(json, "min_joint_share");
  normalisation.fov_deg = number_in(json, "fov_deg");
  normalisation.centre = {json.at("centre").at(0).get<double>(), json.at("centre").at(1).get<double>()};
  return normalisation;
}

// The manifest has a row of weights for each joint, nearly all of them zero.
Layout parse_layout(const std::string& name, const Json& rows, std::size_t joints) {
  Layout layout;
  layout.name = name;
  layout.points = rows.at(0).size();
  for (std::size_t point = 0; point < layout.points; ++point) {
    const std::size_t terms_before = layout.terms.size();
    for (std::size_t joint = 0; joint < joints; ++joint) {
      const auto weight = static_cast<float>(rows.at(joint).at(point).get<double>());
      if (weight != 0) layout.terms.push_back({joint, layout.used.size(), weight});
    }
    if (layout.terms.size() > terms_before) layout.used.push_back(point);
  }
  return layout;
}

}  // namespace

Bundle::Bundle(const std::filesystem::path& directory) : directory_(directory) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(directory / "manifest.json", ignored)) {
    fail(directory.string(), " is not a bundle: it has no manifest.json; make one with `gfdeploy compile`");
  }
  try {
    read_manifest();
  } catch (const Json::exception& error) {
    damaged(text("manifest.json cannot be read (", error.what(), ")"));
  }
  if (joints() > kMaxJoints || !is_tree(skeleton)) damaged("its bones do not link its joints");
  if (max_batch == 0 || probes == 0) damaged("it has no batch or no probe poses");
  for (const Layout& layout : layouts) {
    if (layout.used.empty()) damaged("the layout " + layout.name + " uses no point");
  }
}

void Bundle::read_manifest() {
  const std::string content = unchecked_file("manifest.json");
  const Json manifest = Json::parse(content);
  format_version_ = manifest.at("format_version").get<int>();
  if (format_version_ > kFormatVersion) {
    fail(directory_.string(), " has format version ", format_version_, ", newer than ", kFormatVersion,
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
  normalisation = parse_normalisation(manifest.at("normalisation"));
  backend_order = strings_in(manifest, "backend_order");
  skipped_ = named_strings_in(manifest, "skipped");
  for (const Json& artifact : manifest.at("artifacts")) artifacts.push_back(parse_artifact(artifact));
  for (const auto& layout : manifest.at("layouts").items()) {
    layouts.push_back(parse_layout(layout.key(), layout.value(), joints()));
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
  const fs::path path = directory_ / name;
  const bool is_plain_name = fs::path(name).filename() == name && name.find('\0') == std::string::npos;
  if (!is_plain_name || fs::weakly_canonical(path).parent_path() != fs::canonical(directory_)) {
    damaged("its manifest names " + name + ", which is outside the bundle");
  }
  if (!fs::is_regular_file(path)) damaged(name + " is missing");
  if (fs::file_size(path) > kMaxFileBytes) damaged(name + " is too large");
  return read_file(path);
} catch (const std::filesystem::filesystem_error& error) {
  throw Error(error.what());
}

// An npy file ends with its values, and the manifest gives their shape.
std::vector<float> Bundle::probe_file(const std::string& name, std::size_t coordinates) const {
  const std::string bytes = file(name);
  const std::size_t pose_bytes = joints() * coordinates * sizeof(float);
  if (probes > bytes.size() / pose_bytes) damaged(name + " is too short");
  std::vector<float> values(probes * joints() * coordinates);
  const std::size_t value_bytes = probes * pose_bytes;
  std::memcpy(values.data(), bytes.data() + bytes.size() - value_bytes, value_bytes);
  return values;
}

std::vector<Artifact> Bundle::required_artifacts(const std::string& target) const {
  std::vector<Artifact> served;
  std::string withdrawn;
  for (const Artifact& artifact : artifacts) {
    if (artifact.target != target) continue;
    withdrawn = why_withdrawn(artifact);
    if (withdrawn.empty()) served.push_back(artifact);
  }
  if (!served.empty()) return served;
  if (!withdrawn.empty()) throw Error(withdrawn);

  std::string reason = "compile it with --target " + target;
  if (format_version_ == 1) reason = how_to_upgrade();
  if (skipped_.count(target) > 0) reason = skipped_.at(target);
  fail("the bundle holds nothing for ", target, ": ", reason);
}

std::string Bundle::why_withdrawn(const Artifact& artifact) const {
  if (format_version_ > 1) return "";
  if (artifact.target == "fused") return "the GPU kernel of a format 1 bundle gives wrong poses; " + how_to_upgrade();
  if (artifact.precision == "int8") {
    return "the INT8 of a format 1 bundle drifts far past its budget on partly hidden people; " + how_to_upgrade();
  }
  return "";
}

std::string Bundle::how_to_upgrade() const {
  return "upgrade it with `gfdeploy compile OLD_BUNDLE --precision " + precision + " --out NEW_BUNDLE`";
}

void Bundle::damaged(const std::string& cause) const {
  fail("the bundle ", directory_.string(), " is damaged: ", cause, "; copy or compile it again");
}

}  // namespace graformer
