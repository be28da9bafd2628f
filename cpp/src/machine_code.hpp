// A bundle's file of machine code, loaded with no linker.
#pragma once

#include "bundle.hpp"
#include "processor.hpp"
#include "system.hpp"

namespace graformer {

// Those of these artifacts that this processor runs, fastest first. Throws, with the reason, if there are none.
std::vector<Artifact> runnable_code(const std::vector<Artifact>& artifacts);

class LoadedCode {
 public:
  LoadedCode(const Bundle& bundle, const Artifact& artifact);

  // It is entered by this system's calling convention.
  template <typename Function>
  Function* function(const Bundle& bundle, const char* name) const {
    return reinterpret_cast<Function*>(entry(bundle, name));
  }

  const void* constants() const { return pages_.at(artifact_.code.code_bytes); }
  std::size_t bytes() const { return bytes_; }

 private:
  LoadedCode(const Artifact& artifact, const std::string& content);
  void* entry(const Bundle& bundle, const char* name) const;

  Artifact artifact_;
  std::size_t bytes_;
  Pages pages_;
};

}  // namespace graformer
