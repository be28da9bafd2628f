// A bundle's manifest, and its files checked against their hashes. docs/formats.md describes the fields.
#pragma once

#include <cstdint>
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
  std::map<std::string, std::size_t> entries;  // each function's offset
};

struct Artifact {
  std::string target, precision, file, built_for;
  double probe_limit_mm = 0;
  std::vector<Kernel> kernels;
  MachineCode code;
};

// How a detector's points make the model's joints.
struct Layout {
  std::string name;
  std::size_t points = 0;
  std::vector<std::int32_t> used;  // the points that have any weight, in ascending order
  std::vector<float> weights;      // (used, joints)
};

// How a function of generated code is called.
struct EntryPoint {
  struct Argument {
    std::string name, type;
  };
  struct Section {
    std::string name, type;
    std::size_t count;  // for each person
  };

  unsigned version = 0;
  std::string passed;
  std::vector<Argument> arguments;
  std::vector<Section> workspace;
};

// A table of what the pre-processing, post-processing and smoothing are given, and what they must give back.
struct LiftProbes {
  struct Column {
    std::string name;
    std::size_t count;
    double tolerance;
  };

  std::string file, layout;
  std::size_t rows = 0;
  std::vector<Column> columns;
};

class Bundle {
 public:
  // Reads the manifest, and checks every file against its hash.
  explicit Bundle(const std::filesystem::path& directory);

  std::size_t joints() const { return skeleton.joint_names.size(); }
  bool is_for_hands() const { return skeleton.name == "hand21"; }

  // A file's content. It is read and hashed again, so that what runs is what was checked and no more is held.
  std::string file(const std::string& name) const;
  bool has_file(const std::string& name) const { return digests_.count(name) > 0; }

  // The values of a float32 npy file, whose shape the manifest gives.
  std::vector<float> float_rows(const std::string& name, std::size_t rows, std::size_t width) const;

  // Null if there is none whose name is these two together.
  const Layout* find_layout(std::string_view name, std::string_view suffix = "") const;

  // Formats 1 and 2 list no entry points and no lift probes.
  bool describes_its_code() const { return format_version >= 3; }
  const EntryPoint& entry_point(const char* name) const;

  std::string how_to_upgrade() const;
  [[noreturn]] void damaged(const std::string& cause) const;
  [[noreturn]] void too_new(const std::string& cause) const;

  unsigned format_version = 0;
  std::string precision;
  std::size_t max_batch = 0, probes = 0;
  Skeleton skeleton;
  bool takes_height = false;  // whether the smoother can give this skeleton a height
  double fov_deg = 0;         // the view that a camera of unknown focal length is taken to have
  std::vector<Layout> layouts;
  std::vector<std::string> backend_order;
  std::map<std::string, std::string> skipped;  // why each absent target is absent
  std::vector<Artifact> artifacts, lift_artifacts;
  LiftProbes lift_probes;

 private:
  void read_manifest();
  void check_manifest() const;
  std::string unchecked_file(const std::string& name) const;

  std::filesystem::path directory_;
  std::map<std::string, std::string> digests_;
  std::map<std::string, EntryPoint> entry_points_;
};

}  // namespace graformer
