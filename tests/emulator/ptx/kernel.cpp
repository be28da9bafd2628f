#include "kernel.hpp"

#include "decoder.hpp"
#include "fault.hpp"

namespace ptx {
namespace {

std::size_t round_up(std::size_t size, std::size_t alignment) { return (size + alignment - 1) / alignment * alignment; }

Instruction decode(const Statement& statement, const Entry& entry, RegisterFile& registers, int target) {
  Decoder decoder(statement, registers, target);
  Instruction instruction;
  if (!statement.guard.empty()) {
    instruction.has_guard = true;
    instruction.guard_is_negated = statement.guard[0] == '!';
    instruction.guard = registers.find(statement.guard.substr(instruction.guard_is_negated ? 1 : 0));
  }
  const std::string& name = decoder.name();
  if (name == "ret" || name == "exit") {
    instruction.kind = Instruction::Kind::kExit;
  } else if (name == "trap") {
    instruction.action = [](Warp&) { throw Fault("the kernel trapped"); };
  } else if (name == "bra") {
    decoder.accept("uni");
    instruction.kind = Instruction::Kind::kBranch;
    instruction.branch_target = entry.labels.at(decoder.words(0).at(0));
  } else if ((name == "bar" || name == "barrier") && statement.opcode.at(1) != "warp") {
    decoder.accept("cta");
    decoder.accept("aligned");
    if (!decoder.accept("sync") || decoder.operand_count() != 1) decoder.unknown();
    instruction.kind = Instruction::Kind::kBarrier;
  } else if ((instruction.action = decode_warp_wide(decoder))) {
    instruction.kind = Instruction::Kind::kWholeWarp;
  } else {
    for (const auto decode_kind : {decode_memory, decode_float, decode_integer}) {
      if (!instruction.action) instruction.action = decode_kind(decoder);
    }
    if (!instruction.action) decoder.unknown();
  }
  decoder.finish();
  return instruction;
}

// Gives each shared variable an address, the dynamic ones last. Returns the bytes before those.
std::size_t place_shared(const Source& source, const Entry& entry, std::map<std::string, std::uint64_t>& symbols) {
  std::vector<Variable> variables = source.variables;
  variables.insert(variables.end(), entry.variables.begin(), entry.variables.end());
  std::size_t bytes = 0;
  for (const bool dynamic : {false, true}) {
    for (const Variable& variable : variables) {
      if (variable.space != "shared" || (variable.elements == 0) != dynamic) continue;
      bytes = round_up(bytes, variable.alignment);
      symbols[variable.name] = SharedMemory::kFirstAddress + bytes;
      bytes += variable.bytes();
    }
  }
  return bytes;
}

}  // namespace

Kernel::Kernel(const Source& source, const Entry& entry, std::map<std::string, std::uint64_t> symbols)
    : name(entry.name), required_threads(entry.required_threads), max_threads(entry.max_threads) {
  std::size_t offset = 0;
  for (const Variable& parameter : entry.parameters) {
    offset = round_up(offset, parameter.alignment);
    symbols[parameter.name] = offset;
    parameters.push_back({offset, parameter.bytes()});
    offset += parameter.bytes();
  }
  static_shared_bytes = place_shared(source, entry, symbols);

  RegisterFile registers(entry, std::move(symbols));
  thread_index = registers.find("%tid.x");
  lane_index = registers.find("%laneid");
  thread_count = registers.find("%ntid.x");
  block_index = registers.find("%ctaid.x");
  block_count = registers.find("%nctaid.x");
  for (const Statement& statement : entry.statements) {
    try {
      code.push_back(decode(statement, entry, registers, source.target));
    } catch (const std::exception& error) {
      throw Fault(error.what() + (": " + statement.text));
    }
    texts.push_back(statement.text);
  }
  code.push_back({Instruction::Kind::kExit});
  texts.push_back("the kernel's end");
  initial_rows = std::move(registers.initial_rows);
}

std::vector<char> Kernel::pack_parameters(void* const* values) const {
  std::vector<char> bytes;
  for (const Parameter& parameter : parameters) {
    bytes.resize(parameter.offset + parameter.bytes);
    std::memcpy(&bytes[parameter.offset], *values++, parameter.bytes);
  }
  return bytes;
}

}  // namespace ptx
