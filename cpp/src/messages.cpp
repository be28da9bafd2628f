#include "messages.hpp"

namespace graformer {
namespace {

bool continues_a_letter(char byte) { return (byte & 0xC0) == 0x80; }

// The length of the letter that `words` starts with; 0 for a control character, or for bytes that are not UTF-8.
std::size_t printable_bytes(std::string_view words) {
  const auto lead = static_cast<unsigned char>(words[0]);
  if (lead < 0x80) return lead >= ' ' ? 1 : 0;
  const std::size_t bytes = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || words.size() < bytes) return 0;
  unsigned code = lead & (0x7Fu >> bytes);
  for (const char byte : words.substr(1, bytes - 1)) {
    if (!continues_a_letter(byte)) return 0;
    code = code << 6 | (static_cast<unsigned char>(byte) & 0x3Fu);
  }
  constexpr unsigned kLeastCode[] = {0, 0, 0x80, 0x800, 0x10000};  // for each length
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= kLeastCode[bytes] && code <= 0x10FFFF && !is_surrogate ? bytes : 0;
}

}  // namespace

std::string one_line_of_utf8(std::string_view words) {
  std::string line;
  while (!words.empty()) {
    const std::size_t bytes = printable_bytes(words);
    line += bytes > 0 ? words.substr(0, bytes) : "?";
    words.remove_prefix(bytes > 0 ? bytes : 1);
  }
  return line;
}

std::string_view cut_to(std::string_view words, std::size_t bytes) {
  if (words.size() <= bytes) return words;
  while (bytes > 0 && continues_a_letter(words[bytes])) --bytes;
  return words.substr(0, bytes);
}

std::string_view first_line(std::string_view words) { return cut_to(words.substr(0, words.find('\n')), 200); }

std::string joined(const std::vector<std::string>& words, const char* separator) {
  std::string whole;
  for (const std::string& word : words) {
    if (!whole.empty()) whole += separator;
    whole += word;
  }
  return whole;
}

}  // namespace graformer
