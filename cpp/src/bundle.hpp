// A bundle's manifest, and its files as their hashes vouch for them. docs/formats.md describes the fields.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "graformer/graformer.hpp"

namespace graformer {

// One file of PTX.
struct Kernel {
  std::string file, entry;
  unsigned arch = 0, poses = 0, threads = 0;
};

// A file of code for a CPU. Its constants follow the code.
struct MachineCode {
  std::string instructions, arithmetic;
  std::size_t code_bytes = 0, scratch_bytes = 0;
  std::size_t network_entry = 0;
};

struct Artifact {
  std::string target, precision, file, built_for;
  double probe_limit_mm = 0;
  std::vector<Kernel> kernels;
  MachineCode code;
};

struct Normalisation {
  double radius = 0, min_score = 0, min_joint_share = 0, fov_deg = 0;
  std::array<double, 2> centre{};
};

// How a detector's points make the model's joints.
struct Layout {
  struct Term {
    std::size_t joint, slot;  // the slot is the point's place in `used`
    float weight;
  };

  std::string name;
  std::size_t points = 0;
  std::vector<std::size_t> used;  // the points that have any weight, in ascending order
  std::vector<Term> terms;
};

class Bundle {
 public:
  // Reads the manifest, and checks every file against its hash.
  explicit Bundle(const std::filesystem::path& directory);

  std::size_t joints() const { return skeleton.joint_names.size(); }

  // A file's content. It is read and hashed again, so that what runs is what was checked and no more is held.
  std::string file(const std::string& name) const;
  bool has_file(const std::string& name) const { return digests_.count(name) > 0; }

  // A target's artifacts that may serve. Throws, with the reason, if there are none.
  std::vector<Artifact> required_artifacts(const std::string& target) const;

  // Why an artifact of format 1 must not serve, and what to do about it. Empty if it may.
  std::string why_withdrawn(const Artifact& artifact) const;

  std::vector<float> probe_inputs() const { return probe_file("probe_inputs.npy", 2); }
  std::vector<float> probe_outputs() const { return probe_file("probe_outputs.npy", 3); }

  [[noreturn]] void damaged(const std::string& cause) const;

  std::string precision;
  std::size_t max_batch = 0, probes = 0;
  Skeleton skeleton;
  Normalisation normalisation;
  std::vector<Layout> layouts;
  std::vector<std::string> backend_order;
  std::vector<Artifact> artifacts;

 private:
  void read_manifest();
  std::string unchecked_file(const std::string& name) const;
  std::vector<float> probe_file(const std::string& name, std::size_t coordinates) const;
  std::string how_to_upgrade() const;

  std::filesystem::path directory_;
  int format_version_ = 0;
  std::map<std::string, std::string> digests_, skipped_;
};

}  // namespace graformer
