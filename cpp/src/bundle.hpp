// A bundle, read whole and checked against its hashes. docs/formats.md describes the fields.
#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace graformer {

struct Kernel {
  std::string file, entry;
  unsigned arch, poses, threads, shared_bytes, null_pointers;
  std::vector<std::size_t> offsets;
};

struct Artifact {
  std::string target, precision, file, built_for;
  double probe_limit_mm;
  std::vector<Kernel> kernels;
};

struct Normalisation {
  double radius, min_score, min_joint_share, fov_deg;
  std::array<double, 2> centre;
};

using Matrix = std::vector<std::vector<double>>;  // a row of weights for each joint

struct Bundle {
  explicit Bundle(const std::filesystem::path& directory);

  std::size_t joints() const { return joint_names.size(); }
  const std::string& file(const std::string& name) const;
  const Artifact* find(const std::string& target, const std::string& precision) const;
  std::vector<float> probe_inputs() const { return probe_file("probe_inputs.npy", 2); }
  std::vector<float> probe_outputs() const { return probe_file("probe_outputs.npy", 3); }

  std::string precision;
  std::size_t max_batch = 0, probes = 0;
  bool is_hand = false;
  std::vector<std::string> joint_names, backend_order;
  std::vector<std::array<std::size_t, 2>> bones;  // joint and parent, each after its parent
  Normalisation normalisation{};
  std::map<std::string, Matrix, std::less<>> layouts;
  std::vector<Artifact> artifacts;
  std::map<std::string, std::string> files;

 private:
  void parse(const std::filesystem::path& directory);
  std::vector<float> probe_file(const std::string& name, std::size_t coordinates) const;
};

std::string read_file(const std::filesystem::path& path);

// The kernels that this GPU runs, fewest poses first. Throws if there are none.
std::vector<Kernel> kernels_for(const std::vector<Kernel>& kernels, unsigned arch);

}  // namespace graformer
