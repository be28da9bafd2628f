#include "parser.hpp"

#include <algorithm>
#include <cctype>
#include <cstring>

#include "fault.hpp"

namespace ptx {
namespace {

// Hands out words and single punctuation marks, and skips comments.
class Tokens {
 public:
  explicit Tokens(const std::string& text) : text_(text) { advance(); }

  bool done() const { return current_.empty(); }
  const std::string& peek() const { return current_; }
  std::size_t position() const { return start_; }
  std::string text_since(std::size_t from) const { return text_.substr(from, start_ - from); }

  std::string take() {
    if (done()) throw Fault("the PTX ends too soon");
    std::string token = current_;
    advance();
    return token;
  }

  bool accept(const char* token) {
    if (current_ != token) return false;
    advance();
    return true;
  }

  void expect(const char* token) {
    if (!accept(token)) throw Fault(std::string("expected '") + token + "' before '" + current_ + "'");
  }

  // Words with commas between them, up to and including the closing mark.
  Words list(const char* closing) {
    Words words;
    do words.push_back(take());
    while (accept(","));
    expect(closing);
    return words;
  }

 private:
  static bool in_word(char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) || (letter != 0 && std::strchr("_$%.:!-", letter));
  }

  void advance() {
    while (true) {
      while (std::isspace(static_cast<unsigned char>(text_[end_]))) ++end_;
      if (text_.compare(end_, 2, "//") != 0) break;
      end_ = std::min(text_.find('\n', end_), text_.size());
    }
    start_ = end_;
    while (in_word(text_[end_])) ++end_;
    if (end_ == start_ && end_ < text_.size()) ++end_;
    current_ = text_.substr(start_, end_ - start_);
  }

  const std::string& text_;
  std::size_t start_ = 0;
  std::size_t end_ = 0;
  std::string current_;
};

Words split_at_dots(const std::string& word) {
  Words parts(1);
  for (const char letter : word) {
    if (letter == '.') {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

// For example: .shared .align 16 .b8 name[64]
Variable parse_variable(Tokens& tokens) {
  Variable variable;
  variable.space = tokens.take().substr(1);
  bool is_pointer = false;  // then ".align" describes what it points at
  while (tokens.peek().starts_with('.')) {
    const std::string word = tokens.take().substr(1);
    if (word == "ptr") is_pointer = true;
    if (type_bytes(word) != 0) variable.element_bytes = type_bytes(word);
    if (word == "align") {
      const std::size_t alignment = literal_bits(tokens.take());
      if (!is_pointer) variable.alignment = alignment;
    }
  }
  variable.alignment = std::max(variable.alignment, variable.element_bytes);
  variable.name = tokens.take();
  if (tokens.accept("[")) {
    variable.elements = tokens.peek() == "]" ? 0 : literal_bits(tokens.take());
    tokens.expect("]");
  }
  if (tokens.accept("=")) variable.values = tokens.accept("{") ? tokens.list("}") : Words{tokens.take()};
  return variable;
}

// For example, after .reg: .b32 %r<100>;
void parse_registers(Tokens& tokens, Entry& entry) {
  const std::size_t bytes = type_bytes(tokens.take().substr(1));
  do {
    entry.register_bytes[tokens.take()] = bytes;
    if (tokens.accept("<")) tokens.list(">");
  } while (tokens.accept(","));
  tokens.expect(";");
}

Words parse_operand(Tokens& tokens) {
  if (tokens.accept("{")) return tokens.list("}");
  if (!tokens.accept("[")) return {tokens.take()};
  Words address{tokens.take()};
  address.push_back(tokens.accept("+") ? tokens.take() : "0");
  tokens.expect("]");
  return address;
}

Statement parse_statement(Tokens& tokens) {
  Statement statement;
  const std::size_t start = tokens.position();
  if (tokens.accept("@")) statement.guard = tokens.take();
  statement.opcode = split_at_dots(tokens.take());
  if (tokens.peek() != ";") {
    do statement.operands.push_back(parse_operand(tokens));
    while (tokens.accept(","));
  }
  statement.text = tokens.text_since(start);
  tokens.expect(";");
  return statement;
}

void parse_body(Tokens& tokens, Entry& entry) {
  for (int depth = 1; depth > 0;) {
    if (tokens.accept("{")) {
      ++depth;
    } else if (tokens.accept("}")) {
      --depth;
    } else if (tokens.accept(".reg")) {
      parse_registers(tokens, entry);
    } else if (tokens.accept(".pragma")) {
      while (tokens.take() != ";") continue;
    } else if (tokens.peek() == ".shared") {
      entry.variables.push_back(parse_variable(tokens));
      tokens.expect(";");
    } else if (tokens.peek().starts_with('.')) {
      throw Fault("the interpreter does not know " + tokens.peek());
    } else if (tokens.peek().ends_with(':')) {
      std::string label = tokens.take();
      label.pop_back();
      entry.labels[label] = entry.statements.size();
    } else {
      entry.statements.push_back(parse_statement(tokens));
    }
  }
}

Entry parse_entry(Tokens& tokens) {
  Entry entry;
  entry.name = tokens.take();
  tokens.expect("(");
  while (!tokens.accept(")")) {
    entry.parameters.push_back(parse_variable(tokens));
    tokens.accept(",");
  }
  while (!tokens.accept("{")) {
    const std::string directive = tokens.take();
    unsigned product = 1;
    do product *= static_cast<unsigned>(literal_bits(tokens.take()));
    while (tokens.accept(","));
    if (directive == ".reqntid") entry.required_threads = product;
    if (directive == ".maxntid") entry.max_threads = product;
  }
  parse_body(tokens, entry);
  return entry;
}

}  // namespace

Source parse(const std::string& text) {
  Source source;
  Tokens tokens(text);
  while (!tokens.done()) {
    if (tokens.accept(".visible") || tokens.accept(".extern") || tokens.accept(".weak")) continue;
    if (tokens.accept(".version")) {
      const Words parts = split_at_dots(tokens.take());
      source.version = 10 * std::stoi(parts.at(0)) + std::stoi(parts.at(1));
    } else if (tokens.accept(".target")) {
      source.target = std::stoi(tokens.take().substr(std::strlen("sm_")));
    } else if (tokens.accept(".address_size")) {
      tokens.expect("64");
    } else if (tokens.accept(".entry")) {
      source.entries.push_back(parse_entry(tokens));
    } else if (tokens.peek() == ".shared" || tokens.peek() == ".global" || tokens.peek() == ".const") {
      source.variables.push_back(parse_variable(tokens));
      tokens.expect(";");
    } else {
      throw Fault("the interpreter does not know " + tokens.peek());
    }
  }
  return source;
}

std::uint64_t literal_bits(const std::string& word) {
  if (word.empty() || !(std::isdigit(word[0]) || word[0] == '-')) throw Fault("'" + word + "' is not declared");
  if (word.starts_with("0f") || word.starts_with("0F")) return std::stoull(word.substr(2), nullptr, 16);
  if (word.find('.') != word.npos) throw Fault("write " + word + " as hexadecimal bits for the interpreter");
  return std::stoull(word, nullptr, 0);
}

std::size_t type_bytes(const std::string& word) {
  static const std::map<std::string, std::size_t> sizes = {
      {"pred", 1}, {"b8", 1},  {"u8", 1},  {"s8", 1},  {"b16", 2},   {"u16", 2}, {"s16", 2}, {"f16", 2},
      {"b32", 4},  {"u32", 4}, {"s32", 4}, {"f32", 4}, {"f16x2", 4}, {"b64", 8}, {"u64", 8}, {"s64", 8}};
  const auto size = sizes.find(word);
  return size == sizes.end() ? 0 : size->second;
}

}  // namespace ptx
