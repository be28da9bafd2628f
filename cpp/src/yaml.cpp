#include "yaml.hpp"

#include <algorithm>

#include "messages.hpp"

namespace graformer {
namespace {

class YamlParser {
 public:
  explicit YamlParser(std::string_view content) : content_(content) {}

  YamlNode first_document() {
    skip_blanks();
    while (peek() == '%') {  // a directive; OpenCV's own is not valid YAML
      skip_until(kLineEnds);
      skip_blanks();
    }
    if (at_word("---")) at_ += 3;
    YamlNode root = block_node(-1, 0);
    skip_blanks();
    if (!at_document_end()) refuse("unexpected text");
    return root;
  }

 private:
  using Kind = YamlNode::Kind;
  static constexpr int kMaxDepth = 32;
  static constexpr std::string_view kLineEnds = "\r\n", kBlanks = " \t\r\n";

  // Block style: what is indented further than `parent_column` belongs to the node.
  YamlNode block_node(long parent_column, int depth, bool follows_key = false) {
    check_depth(depth);
    skip_blanks_and_tags();
    if (at_document_end()) return {};
    const bool is_list = at_word("-");
    const long least_column = is_list && follows_key ? parent_column : parent_column + 1;  // a list need not indent
    if (column() < least_column) return {};
    if (is_list) return block_list(depth);
    if (peek() == '[' || peek() == '{') return flow_node(depth);
    if (at_key()) return block_map(depth);
    return block_text(parent_column);
  }

  YamlNode block_list(int depth) {
    YamlNode list{Kind::List, {}, {}, {}};
    const long own_column = column();
    while (at_word("-") && column() == own_column) {
      ++at_;
      list.items.push_back(block_node(own_column, depth + 1));
      skip_blanks();
    }
    return list;
  }

  YamlNode block_map(int depth) {
    YamlNode map{Kind::Map, {}, {}, {}};
    const long own_column = column();
    while (!at_document_end() && column() == own_column) {
      if (!at_key()) refuse("expected a name and a colon");
      std::string key = block_key();
      ++at_;
      map.items.push_back(block_node(own_column, depth + 1, true));
      map.items.back().key = std::move(key);
      skip_blanks();
    }
    return map;
  }

  // Text may go on in lines that are indented further.
  YamlNode block_text(long parent_column) {
    if (at_quote()) return {Kind::Text, quoted(), {}, {}};
    const bool is_literal = peek() == '|' || peek() == '>';
    YamlNode node{Kind::Text, plain(kLineEnds), {}, {}};
    for (skip_blanks(); !at_document_end() && column() > parent_column; skip_blanks()) {
      if (!is_literal && at_key()) refuse("a name is indented too far");
      node.text += " " + plain(kLineEnds);
    }
    return node;
  }

  // Reads up to a colon that a blank follows, or to the line's end if there is none.
  std::string block_key() {
    std::string key = at_quote() ? quoted() : "";
    key += plain(":\r\n");
    while (peek() == ':' && !at_word(":")) {
      key += content_[at_++];
      key += plain(":\r\n");
    }
    return key;
  }

  bool at_key() const {
    YamlParser ahead = *this;
    ahead.block_key();
    return ahead.peek() == ':';
  }

  // Flow style: brackets, braces and commas.
  YamlNode flow_node(int depth) {
    check_depth(depth);
    skip_blanks_and_tags();
    if (peek() != '[' && peek() != '{') return {Kind::Text, at_quote() ? quoted() : plain(",]}\r\n"), {}, {}};
    YamlNode node{peek() == '[' ? Kind::List : Kind::Map, {}, {}, {}};
    const char closer = node.kind == Kind::List ? ']' : '}';
    ++at_;
    for (skip_blanks(); peek() != closer; skip_blanks()) {
      node.items.push_back(node.kind == Kind::List ? flow_node(depth + 1) : flow_pair(depth + 1));
      skip_blanks();
      if (peek() != closer) expect(',');
    }
    ++at_;
    return node;
  }

  YamlNode flow_pair(int depth) {
    std::string key = at_quote() ? quoted() : plain(":,}\r\n");
    skip_blanks();
    expect(':');
    YamlNode value = flow_node(depth);
    value.key = std::move(key);
    return value;
  }

  // Text without quotes, up to one of `ends` or a comment.
  std::string plain(std::string_view ends) {
    const std::size_t start = at_;
    while (!at_end() && !is_among(peek(), ends) && !at_comment()) ++at_;
    const std::string_view read = content_.substr(start, at_ - start);
    return std::string(read.substr(0, read.find_last_not_of(kBlanks) + 1));
  }

  std::string quoted() {
    const char quote = content_[at_++];
    const std::size_t start = at_;
    while (!at_end()) {
      const bool escapes_next = quote == '"' ? peek() == '\\' : content_.substr(at_, 2) == "''";
      if (!escapes_next && peek() == quote) break;
      at_ += escapes_next ? 2 : 1;
    }
    expect(quote);
    return std::string(content_.substr(start, at_ - 1 - start));
  }

  void skip_blanks() {
    while (at_comment() || is_among(peek(), kBlanks)) {
      if (at_comment()) {
        skip_until(kLineEnds);
      } else {
        ++at_;
      }
    }
  }

  void skip_blanks_and_tags() {
    for (skip_blanks(); peek() == '!' || peek() == '&'; skip_blanks()) skip_until(kBlanks);
  }

  void skip_until(std::string_view ends) { at_ = std::min(content_.find_first_of(ends, at_), content_.size()); }

  static bool is_among(char letter, std::string_view letters) { return letters.find(letter) != letters.npos; }
  char peek(std::size_t ahead = 0) const { return at_ + ahead < content_.size() ? content_[at_ + ahead] : '\0'; }
  bool at_end() const { return at_ >= content_.size(); }
  bool at_quote() const { return peek() == '"' || peek() == '\''; }
  bool at_document_end() const { return at_end() || ((at_word("---") || at_word("...")) && column() == 0); }

  bool at_comment() const {
    const bool has_mark = peek() == '#' || (peek() == '/' && peek(1) == '/');  // OpenCV writes the second in JSON
    return has_mark && (at_ == 0 || is_among(content_[at_ - 1], kBlanks));
  }

  bool at_word(std::string_view word) const {
    if (at_end() || content_.substr(at_, word.size()) != word) return false;
    return at_ + word.size() == content_.size() || is_among(peek(word.size()), kBlanks);
  }

  long column() const {
    const std::size_t line_start = content_.substr(0, at_).find_last_of(kLineEnds) + 1;  // npos + 1 is 0
    return static_cast<long>(at_ - line_start);
  }

  void expect(char letter) {
    if (peek() != letter) refuse(text("expected ", letter));
    ++at_;
  }

  void check_depth(int depth) const {
    if (depth > kMaxDepth) refuse("too deeply nested");
  }

  [[noreturn]] void refuse(const std::string& cause) const {
    const std::string_view before = content_.substr(0, at_);
    fail("it cannot be parsed (line ", 1 + std::count(before.begin(), before.end(), '\n'), ": ", cause, ")");
  }

  std::string_view content_;
  std::size_t at_ = 0;
};

}  // namespace

YamlNode parse_yaml(std::string_view content) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (content.substr(0, kByteOrderMark.size()) == kByteOrderMark) content.remove_prefix(kByteOrderMark.size());
  return YamlParser(content).first_document();
}

}  // namespace graformer
