// A file of JSON or YAML as one kind of tree, so that nothing else needs either library's headers.
#pragma once

#include <string>
#include <vector>

namespace graformer {

struct Node {
  enum class Kind { Text, List, Map };

  Kind kind = Kind::Text;
  std::string text;  // a number is text too
  std::vector<Node> items;
  std::string key;  // of an item of a map
};

// The first document, to a depth of a few levels. Throws, with the cause, if it cannot be parsed.
Node parse_document(std::string content);

}  // namespace graformer
