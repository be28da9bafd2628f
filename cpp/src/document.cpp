#include "document.hpp"

#include <nlohmann/json.hpp>

#if defined(GRAFORMER_YAML)
#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>
#endif

#include "messages.hpp"

namespace graformer {
namespace {

constexpr int kMaxDepth = 6;

Node from_json(const nlohmann::json& value, int depth) {
  Node node;
  if (value.is_primitive()) {
    node.text = value.is_string() ? value.get<std::string>() : value.dump();
  } else if (depth < kMaxDepth) {
    node.kind = value.is_object() ? Node::Kind::Map : Node::Kind::List;
    for (const auto& item : value.items()) {
      node.items.push_back(from_json(item.value(), depth + 1));
      if (value.is_object()) node.items.back().key = item.key();
    }
  }
  return node;
}

Node parse_json(const std::string& content) try {
  constexpr bool kThrows = true, kSkipsComments = true;  // OpenCV writes them
  return from_json(nlohmann::json::parse(content, nullptr, kThrows, kSkipsComments), 0);
} catch (const nlohmann::json::exception& error) {
  const std::string_view message = error.what();
  fail("it cannot be parsed (", first_line(message.substr(message.find("] ") + 2)), ")");  // after its code
}

#if defined(GRAFORMER_YAML)

// Aliases can make a small file a huge tree, so each node and character is charged to `budget`.
Node from_yaml(const YAML::Node& value, int depth, std::size_t& budget) {
  const std::size_t size = 1 + value.Scalar().size();
  if (size > budget) fail("its aliases repeat too much for a calibration file");
  budget -= size;
  Node node;
  node.text = value.Scalar();
  if (depth == kMaxDepth || !(value.IsMap() || value.IsSequence())) return node;
  node.kind = value.IsMap() ? Node::Kind::Map : Node::Kind::List;
  for (const auto& item : value) {
    node.items.push_back(from_yaml(value.IsMap() ? item.second : item, depth + 1, budget));
    if (value.IsMap()) node.items.back().key = from_yaml(item.first, kMaxDepth, budget).text;
  }
  return node;
}

Node parse_yaml(std::string content) try {
  if (content.rfind("%YAML", 0) == 0) content[0] = '#';  // OpenCV's first line is not valid YAML
  std::size_t budget = 2 * content.size() + 10'000;
  return from_yaml(YAML::Load(content), 0, budget);
} catch (const YAML::DeepRecursion&) {
  fail("it cannot be parsed (too deeply nested)");
} catch (const YAML::Exception& error) {
  fail("it cannot be parsed (line ", error.mark.line + 1, ": ", first_line(error.msg), ")");
}

#else

Node parse_yaml(const std::string&) {
  fail("it is not JSON, and this library was built without yaml-cpp; build it with that, or save the file as JSON");
}

#endif

}  // namespace

Node parse_document(std::string content) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (content.rfind(kByteOrderMark, 0) == 0) content.erase(0, kByteOrderMark.size());
  const std::size_t first = content.find_first_not_of(" \t\r\n");
  const bool is_json = first != std::string::npos && content[first] == '{';
  return is_json ? parse_json(content) : parse_yaml(content);
}

}  // namespace graformer
