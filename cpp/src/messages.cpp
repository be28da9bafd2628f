#include "messages.hpp"

namespace graformer {
namespace {

bool is_continuation_byte(char byte) { return (byte & 0xC0) == 0x80; }

// The length of the character that `message` starts with; 0 for a control character, or for bytes that are not UTF-8.
std::size_t printable_bytes(std::string_view message) {
  const auto lead = static_cast<unsigned char>(message[0]);
  if (lead < 0x80) return lead >= ' ' ? 1 : 0;
  const std::size_t bytes = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || message.size() < bytes) return 0;
  unsigned code = lead & (0x7Fu >> bytes);
  for (const char byte : message.substr(1, bytes - 1)) {
    if (!is_continuation_byte(byte)) return 0;
    code = code << 6 | (static_cast<unsigned char>(byte) & 0x3Fu);
  }
  constexpr unsigned kLeastCode[] = {0, 0, 0x80, 0x800, 0x10000};  // for each length
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= kLeastCode[bytes] && code <= 0x10FFFF && !is_surrogate ? bytes : 0;
}

std::string one_line_of_utf8(std::string_view message) {
  std::string line;
  while (!message.empty()) {
    const std::size_t bytes = printable_bytes(message);
    line += bytes > 0 ? message.substr(0, bytes) : "?";
    message.remove_prefix(bytes > 0 ? bytes : 1);
  }
  return line;
}

}  // namespace

std::string error_line(std::string_view message) {
  constexpr std::size_t kStartBytes = 800, kEndBytes = 200;  // the end holds the remedy
  if (message.size() <= kStartBytes + kEndBytes) return one_line_of_utf8(message);
  const std::string_view end = message.substr(cut_to(message, message.size() - kEndBytes).size());
  return one_line_of_utf8(cut_to(message, kStartBytes)) + " ... " + one_line_of_utf8(end);
}

std::string_view cut_to(std::string_view message, std::size_t bytes) {
  if (message.size() <= bytes) return message;
  while (bytes > 0 && is_continuation_byte(message[bytes])) --bytes;
  return message.substr(0, bytes);
}

std::string_view first_line(std::string_view message) { return cut_to(message.substr(0, message.find('\n')), 200); }

std::string joined(const std::vector<std::string>& parts, const char* separator) {
  std::string whole;
  for (const std::string& part : parts) {
    if (!whole.empty()) whole += separator;
    whole += part;
  }
  return whole;
}

}  // namespace graformer
