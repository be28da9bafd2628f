#include "machine_code.hpp"

#include <cstring>

#include "messages.hpp"

namespace graformer {
namespace {

#if defined(_WIN32)
constexpr const char* kEntrySuffix = "_win64";
#else
constexpr const char* kEntrySuffix = "";
#endif

std::string checked_code(const Bundle& bundle, const Artifact& artifact) {
  std::string content = bundle.file(artifact.file);
  if (content.empty() || artifact.code.code_bytes > content.size()) {
    bundle.damaged(artifact.file + " does not hold the code that the manifest describes");
  }
  return content;
}

}  // namespace

std::vector<Artifact> runnable_code(const std::vector<Artifact>& artifacts) {
  const std::vector<Instructions> runnable = runnable_instructions();
  std::vector<Artifact> supported;
  for (const Instructions& instructions : runnable) {
    for (const Artifact& artifact : artifacts) {
      if (artifact.code.instructions != instructions.key) continue;
      supported.push_back(artifact);
      supported.back().built_for = instructions.name;
    }
  }
  if (supported.empty()) unavailable("the bundle has no code for ", runnable[0].name, "; compile it again");
  return supported;
}

LoadedCode::LoadedCode(const Bundle& bundle, const Artifact& artifact)
    : LoadedCode(artifact, checked_code(bundle, artifact)) {}

LoadedCode::LoadedCode(const Artifact& artifact, const std::string& content)
    : artifact_(artifact), bytes_(content.size()), pages_(bytes_) {
  std::memcpy(pages_.at(0), content.data(), bytes_);
  pages_.make_executable();
}

void* LoadedCode::entry(const Bundle& bundle, const char* name) const {
  const auto offset = artifact_.code.entries.find(text(name, kEntrySuffix));
  const bool is_listed = offset != artifact_.code.entries.end();
  if (!is_listed && !bundle.describes_its_code()) {
    unavailable("the bundle has no code for this system; ", bundle.how_to_upgrade());
  }
  if (!is_listed || offset->second >= artifact_.code.code_bytes) {
    bundle.damaged(artifact_.file + " does not hold the code that the manifest describes");
  }
  return pages_.at(offset->second);
}

}  // namespace graformer
