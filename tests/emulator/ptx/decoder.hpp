// From a statement's words to something that a warp can run.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "parser.hpp"
#include "warp.hpp"

namespace ptx {

// Gives each register and constant of a kernel its row.
class RegisterFile {
 public:
  RegisterFile(const Entry& entry, std::map<std::string, std::uint64_t> symbols);

  Register find(const std::string& word);

  // Constants hold their values. Registers hold NaN, so that reading one too soon shows.
  std::vector<Bits> initial_rows;

 private:
  Register add(std::size_t bytes, std::uint64_t value);

  std::map<std::string, std::size_t> declared_bytes_;
  std::map<std::string, std::uint64_t> symbols_;
  std::map<std::string, Register> known_;
};

struct Type {
  char kind = 'b';  // b, u, s, f, or p for a predicate
  unsigned bytes = 4;
  bool is_pair = false;  // f16x2

  unsigned bits() const { return kind == 'p' ? 1 : 8 * bytes; }
};

// One statement. Each word of its opcode must be asked for, so that none is ignored by accident.
class Decoder {
 public:
  Decoder(const Statement& statement, RegisterFile& registers, int target);

  const std::string& name() const { return statement_.opcode[0]; }
  bool accept(const char* modifier);
  // The first of these modifiers that the opcode has, or an empty string.
  std::string accept_any(std::initializer_list<const char*> modifiers);
  void require_target(int oldest) const;
  void finish() const;
  [[noreturn]] void unknown() const;

  // The types in the opcode, in order. Most have one.
  std::vector<Type> types;

  std::size_t operand_count() const { return statement_.operands.size(); }
  const Words& words(std::size_t operand) const { return statement_.operands.at(operand); }
  Register single(std::size_t operand);
  std::vector<Register> list(std::size_t operand);
  std::uint64_t constant(std::size_t operand) const { return literal_bits(words(operand).at(0)); }

 private:
  const Statement& statement_;
  RegisterFile& registers_;
  int target_;
  Words unread_;
};

// An operand such as [%rd1+8].
struct Address {
  Address(Decoder& statement, std::size_t operand)
      : base(statement.single(operand)), offset(literal_bits(statement.words(operand).at(1))) {}

  WideBits read(const Warp& warp) const {
    WideBits addresses = warp.read_wide(base);
    const std::uint64_t kept = base.bytes == 8 ? ~std::uint64_t{0} : 0xFFFFFFFF;
    for (std::uint64_t& address : addresses) address = (address + offset) & kept;
    return addresses;
  }

  Register base;
  std::uint64_t offset;
};

// Each gives no action for a statement that is not of its kind.
Action decode_warp_wide(Decoder& statement);
Action decode_memory(Decoder& statement);
Action decode_float(Decoder& statement);
Action decode_integer(Decoder& statement);

// Each lane's value, extended to 64 bits as its type says.
WideBits read_integers(const Warp& warp, Register source, Type type);

}  // namespace ptx
