#include "bundle.hpp"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "graformer/graformer.hpp"
#include "sha256.hpp"

namespace graformer {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Kernel, file, entry, arch, poses, threads, shared_bytes, null_pointers, offsets)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Artifact, target, precision, file, built_for, probe_limit_mm, kernels)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Normalisation, radius, min_score, min_joint_share, fov_deg, centre)

namespace {

namespace fs = std::filesystem;
constexpr int kFormatVersion = 1;
constexpr std::uintmax_t kMaxFileBytes = 1 << 30;

struct Damage : Error {
  using Error::Error;
};

void expect(bool holds, const std::string& otherwise) {
  if (!holds) throw Damage(otherwise);
}

std::string read_member(const fs::path& directory, const std::string& name) {
  const fs::path path = directory / name;
  const bool plain = fs::path(name).filename() == name && name.find('\0') == std::string::npos;
  expect(plain && fs::weakly_canonical(path).parent_path() == fs::canonical(directory),
         "its manifest names " + name + ", which is outside the bundle");
  expect(fs::is_regular_file(path), name + " is missing");
  expect(fs::file_size(path) <= kMaxFileBytes, name + " is too large");
  return read_file(path);
}

}  // namespace

std::string read_file(const fs::path& path) {
  std::string bytes(fs::file_size(path), '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(bytes.size()))) {
    throw Error("cannot read " + path.string());
  }
  return bytes;
}

Bundle::Bundle(const fs::path& directory) {
  const auto damaged = [&](const std::string& cause) {
    return Error("the bundle " + directory.string() + " is damaged: " + cause + "; copy or compile it again");
  };
  try {
    if (!fs::is_regular_file(directory / "manifest.json")) {
      throw Error(directory.string() + " is not a bundle: it has no manifest.json; make one with `gfdeploy compile`");
    }
    parse(directory);
  } catch (const Damage& error) {
    throw damaged(error.what());
  } catch (const nlohmann::json::exception& error) {
    throw damaged(std::string("manifest.json cannot be read (") + error.what() + ")");
  } catch (const fs::filesystem_error& error) {
    throw Error(error.what());
  }
}

void Bundle::parse(const fs::path& directory) {
  const std::string text = read_member(directory, "manifest.json");
  const auto manifest = nlohmann::json::parse(text);
  if (const int version = manifest.at("format_version"); version > kFormatVersion) {
    throw Error(directory.string() + " has format version " + std::to_string(version) + ", newer than " +
                std::to_string(kFormatVersion) + "; upgrade this library");
  }
  for (const auto& [name, digest] : manifest.at("files").get<std::map<std::string, std::string>>()) {
    expect(sha256_hex(files[name] = read_member(directory, name)) == digest, name + " does not match its SHA-256");
  }
  expect(read_member(directory, "manifest.sha256") == sha256_hex(text) + "  manifest.json\n",
         "manifest.json does not match manifest.sha256");

  manifest.at("precision").get_to(precision);
  manifest.at("max_batch").get_to(max_batch);
  manifest.at("probes").get_to(probes);
  manifest.at("skeleton").at("joint_names").get_to(joint_names);
  is_hand = manifest.at("skeleton").at("name") == "hand21";
  manifest.at("backend_order").get_to(backend_order);
  manifest.at("bones").get_to(bones);
  manifest.at("normalisation").get_to(normalisation);
  manifest.at("artifacts").get_to(artifacts);
  for (const auto& [name, rows] : manifest.at("layouts").items()) {
    const Matrix& matrix = layouts[name] = rows.get<Matrix>();
    const auto even = [&](const auto& row) { return !row.empty() && row.size() == matrix[0].size(); };
    expect(matrix.size() == joints() && std::all_of(matrix.begin(), matrix.end(), even), name + " has the wrong shape");
  }
  expect(joints() > 0 && max_batch > 0 && probes > 0, "it has no joints, no batch or no probe poses");
  for (const auto& [joint, parent] : bones) expect(std::max(joint, parent) < joints(), "a bone names no joint");
  for (const Artifact& artifact : artifacts) {
    for (const Kernel& kernel : artifact.kernels) expect(kernel.poses > 0, kernel.file + " holds no pose");
  }
}

const std::string& Bundle::file(const std::string& name) const {
  const auto found = files.find(name);
  if (found == files.end()) throw Error("the bundle is damaged: its manifest has no SHA-256 for " + name);
  return found->second;
}

const Artifact* Bundle::find(const std::string& target, const std::string& wanted) const {
  const auto found = std::find_if(artifacts.begin(), artifacts.end(), [&](const Artifact& artifact) {
    return artifact.target == target && artifact.precision == wanted;
  });
  return found == artifacts.end() ? nullptr : &*found;
}

// An npy file ends with its values, and the manifest gives their shape.
std::vector<float> Bundle::probe_file(const std::string& name, std::size_t coordinates) const {
  const std::string& bytes = file(name);
  const std::size_t pose_bytes = joints() * coordinates * sizeof(float);
  if (probes > bytes.size() / pose_bytes) throw Error("the bundle is damaged: " + name + " is too short");
  std::vector<float> values(probes * joints() * coordinates);
  std::memcpy(values.data(), bytes.data() + bytes.size() - probes * pose_bytes, probes * pose_bytes);
  return values;
}

std::vector<Kernel> kernels_for(const std::vector<Kernel>& kernels, unsigned arch) {
  std::set<unsigned> archs;
  for (const Kernel& kernel : kernels) archs.insert(kernel.arch);
  const unsigned wanted = arch == 89 && archs.count(arch) == 0 ? 86 : arch;  // Ada also runs desktop Ampere's
  std::vector<Kernel> fitting;
  std::copy_if(kernels.begin(), kernels.end(), std::back_inserter(fitting), [&](auto& k) { return k.arch == wanted; });
  if (fitting.empty()) {
    std::string built;
    for (const unsigned number : archs) built += (built.empty() ? "sm_" : ", sm_") + std::to_string(number);
    const std::string here = "sm_" + std::to_string(arch);
    throw Error("the fused kernel is for " + built + " and this GPU is " + here + "; compile with --arch " + here);
  }
  std::sort(fitting.begin(), fitting.end(), [](const Kernel& a, const Kernel& b) { return a.poses < b.poses; });
  return fitting;
}

}  // namespace graformer
