#include "decoder.hpp"

#include <algorithm>

#include "fault.hpp"

namespace ptx {

RegisterFile::RegisterFile(const Entry& entry, std::map<std::string, std::uint64_t> symbols)
    : declared_bytes_(entry.register_bytes), symbols_(std::move(symbols)) {
  for (const char* special : {"%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x", "%laneid", "_"})
    declared_bytes_[special] = 4;
}

Register RegisterFile::find(const std::string& word) {
  if (const auto known = known_.find(word); known != known_.end()) return known->second;
  const std::string prefix = word.substr(0, word.find_last_not_of("0123456789") + 1);
  for (const std::string& name : {word, prefix}) {
    if (declared_bytes_.contains(name)) return known_[word] = add(declared_bytes_[name], ~std::uint64_t{0});
  }
  return known_[word] = add(8, symbols_.contains(word) ? symbols_[word] : literal_bits(word));
}

Register RegisterFile::add(std::size_t bytes, std::uint64_t value) {
  const Register added{static_cast<std::uint32_t>(initial_rows.size()), static_cast<std::uint32_t>(bytes)};
  initial_rows.emplace_back().fill(static_cast<std::uint32_t>(value));
  if (bytes == 8) initial_rows.emplace_back().fill(static_cast<std::uint32_t>(value >> 32));
  return added;
}

Decoder::Decoder(const Statement& statement, RegisterFile& registers, int target)
    : statement_(statement), registers_(registers), target_(target) {
  for (auto word = statement.opcode.begin() + 1; word != statement.opcode.end(); ++word) {
    if (const std::size_t bytes = type_bytes(*word)) {
      types.push_back({word->front(), static_cast<unsigned>(bytes), *word == "f16x2"});
    } else {
      unread_.push_back(*word);
    }
  }
}

bool Decoder::accept(const char* modifier) {
  const auto word = std::find(unread_.begin(), unread_.end(), modifier);
  if (word == unread_.end()) return false;
  unread_.erase(word);
  return true;
}

std::string Decoder::accept_any(std::initializer_list<const char*> modifiers) {
  for (const char* modifier : modifiers) {
    if (accept(modifier)) return modifier;
  }
  return "";
}

void Decoder::require_target(int oldest) const {
  if (target_ < oldest) throw Fault("this needs sm_" + std::to_string(oldest) + ", not sm_" + std::to_string(target_));
}

void Decoder::finish() const {
  if (!unread_.empty()) throw Fault("the interpreter does not know ." + unread_.front() + " here");
}

void Decoder::unknown() const { throw Fault("the interpreter does not know this instruction"); }

Register Decoder::single(std::size_t operand) { return registers_.find(words(operand).at(0)); }

std::vector<Register> Decoder::list(std::size_t operand) {
  std::vector<Register> registers;
  for (const std::string& word : words(operand)) registers.push_back(registers_.find(word));
  return registers;
}

}  // namespace ptx
