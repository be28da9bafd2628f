// As much of YAML as calibration files use, which takes in JSON: maps, lists and text, in block and flow style.
// Tags and anchors are skipped, an alias is only its name, and escapes in quotes are left as they are.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace graformer {

struct YamlNode {
  enum class Kind { Text, List, Map };

  Kind kind = Kind::Text;
  std::string text;
  std::vector<YamlNode> items;
  std::string key;  // of an item of a map
};

// The first document. Throws, naming the line, if it cannot be parsed.
YamlNode parse_yaml(std::string_view content);

}  // namespace graformer
