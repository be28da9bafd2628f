// Integers, bits and predicates. Every width is computed in 64 bits and cut to size.
#include <algorithm>
#include <bit>

#include "decoder.hpp"

namespace ptx {
namespace {

using Wide = std::uint64_t;
using IntegerFormula = std::function<Wide(Wide, Wide, Wide, Wide)>;

Wide low_bits(Wide value, Wide count) { return count >= 64 ? value : value & ((Wide{1} << count) - 1); }

Wide sign_extended(Wide value, Wide count) {
  return count == 0 ? 0 : static_cast<Wide>(static_cast<std::int64_t>(value << (64 - count)) >> (64 - count));
}

// Applies a formula of up to four operands to each lane. `sources` gives the operands' types.
Action integer_action(Decoder& statement, Type result, std::vector<Type> sources, IntegerFormula formula) {
  const Register target = statement.single(0);
  std::vector<Register> operands;
  for (std::size_t n = 1; n < statement.operand_count(); ++n) operands.push_back(statement.single(n));
  if (operands.size() > 4) statement.unknown();
  sources.resize(operands.size(), sources.back());
  return [=](Warp& warp) {
    WideBits in[4] = {}, out;
    for (std::size_t n = 0; n < operands.size(); ++n) in[n] = read_integers(warp, operands[n], sources[n]);
    for (int lane = 0; lane < kLanes; ++lane) {
      const Wide value = formula(in[0][lane], in[1][lane], in[2][lane], in[3][lane]);
      out[lane] = result.kind == 's' ? sign_extended(value, result.bits()) : low_bits(value, result.bits());
    }
    warp.write_wide(target, out);
  };
}

bool is_less(Wide a, Wide b, Type type) {
  return type.kind == 's' ? static_cast<std::int64_t>(a) < static_cast<std::int64_t>(b) : a < b;
}

Wide permute_bytes(Wide low, Wide high, Wide selectors) {
  Wide result = 0;
  for (int position = 0; position < 4; ++position) {
    const Wide selector = selectors >> 4 * position;
    const Wide byte = (high << 32 | low) >> 8 * (selector & 7) & 0xFF;
    const bool spreads_sign = (selector & 8) != 0;
    result |= (spreads_sign ? (byte >> 7) * 0xFF : byte) << 8 * position;
  }
  return result;
}

Wide extract_field(Wide value, Wide start, Wide length, Type type) {
  start = std::min<Wide>(start & 0xFF, 63);
  length = std::min<Wide>(length & 0xFF, 64);
  if (type.kind != 's') return low_bits(value >> start, length);
  return sign_extended(static_cast<Wide>(static_cast<std::int64_t>(value) >> start), length);
}

Wide insert_field(Wide field, Wide into, Wide start, Wide length) {
  if (start >= 64) return into;
  const Wide mask = low_bits(~Wide{0}, length) << start;
  return (into & ~mask) | (field << start & mask);
}

Wide shift_right(Wide value, Wide count, Type type) {
  if (type.kind == 's') return static_cast<Wide>(static_cast<std::int64_t>(value) >> std::min<Wide>(count, 63));
  return count >= 64 ? 0 : value >> count;
}

Wide quotient(Wide a, Wide b, Type type) {
  if (b == 0) return ~Wide{0};
  return type.kind == 's' ? static_cast<Wide>(static_cast<std::int64_t>(a) / static_cast<std::int64_t>(b)) : a / b;
}

// mul and mad. A missing addend reads as zero.
Action decode_multiply(Decoder& statement, Type type) {
  const std::string part = statement.accept_any({"lo", "hi", "wide"});
  if (part.empty() || (part != "lo" && type.bytes == 8)) statement.unknown();
  const Type result{type.kind, part == "wide" ? 2 * type.bytes : type.bytes};
  const unsigned dropped = part == "hi" ? type.bits() : 0;
  return integer_action(statement, result, {type, type, result},
                        [=](Wide a, Wide b, Wide c, Wide) { return (a * b >> dropped) + c; });
}

Action decode_integer_comparison(Decoder& statement, Type type) {
  const std::string test = statement.accept_any({"eq", "ne", "lt", "le", "gt", "ge"});
  const bool if_less = test == "ne" || test == "lt" || test == "le";
  const bool if_equal = test == "eq" || test == "le" || test == "ge";
  const bool if_greater = test == "ne" || test == "gt" || test == "ge";
  return integer_action(statement, {'p', 1}, {type}, [=](Wide a, Wide b, Wide, Wide) {
    return a == b ? if_equal : is_less(a, b, type) ? if_less : if_greater;
  });
}

// mov, which also joins registers into one and splits one into several.
Action decode_move(Decoder& statement, Type type) {
  const std::vector<Register> targets = statement.list(0), sources = statement.list(1);
  if (type.bytes == 4 && targets.size() == 1 && sources.size() == 1) {
    return [=](Warp& warp) { warp.write(targets[0], warp.read(sources[0])); };
  }
  const unsigned source_bits = type.bits() / sources.size(), target_bits = type.bits() / targets.size();
  return [=](Warp& warp) {
    WideBits whole{};
    for (std::size_t n = 0; n < sources.size(); ++n) {
      const WideBits part = warp.read_wide(sources[n]);
      for (int lane = 0; lane < kLanes; ++lane) whole[lane] |= low_bits(part[lane], source_bits) << n * source_bits;
    }
    for (std::size_t n = 0; n < targets.size(); ++n) {
      WideBits part;
      for (int lane = 0; lane < kLanes; ++lane) part[lane] = low_bits(whole[lane] >> n * target_bits, target_bits);
      warp.write_wide(targets[n], part);
    }
  };
}

Action decode_funnel_shift(Decoder& statement, Type type) {
  const bool left = statement.accept_any({"l", "r"}) == "l";
  const bool clamps = statement.accept_any({"clamp", "wrap"}) == "clamp";
  return integer_action(statement, type, {type}, [=](Wide low, Wide high, Wide count, Wide) {
    count = clamps ? std::min<Wide>(count, 32) : count % 32;
    return (high << 32 | low) >> (left ? 32 - count : count);
  });
}

}  // namespace

WideBits read_integers(const Warp& warp, Register source, Type type) {
  WideBits values = warp.read_wide(source);
  for (Wide& value : values)
    value = type.kind == 's' ? sign_extended(value, type.bits()) : low_bits(value, type.bits());
  return values;
}

Action decode_integer(Decoder& statement) {
  if (statement.types.empty()) return {};
  const std::string& name = statement.name();
  const Type type = statement.types[0], count{'u', 4}, predicate{'p', 1};
  if (name == "mov") return decode_move(statement, type);
  if (name == "mul" || name == "mad") return decode_multiply(statement, type);
  if (name == "setp") return decode_integer_comparison(statement, type);
  if (name == "shf") return decode_funnel_shift(statement, type);
  if (name == "cvta" && statement.accept("global")) {  // a global address is its own generic address
    statement.accept("to");
    return decode_move(statement, type);
  }

// The formula names its operands a, b, c and d. The last type given also serves for any further operands.
#define INTEGER(opcode, formula, ...) \
  if (name == opcode)                 \
  return integer_action(statement, type, {__VA_ARGS__}, [=](Wide a, Wide b, Wide c, Wide d) { return formula; })
  INTEGER("cvt", a, statement.types.at(1));
  INTEGER("selp", c != 0 ? a : b, type, type, predicate);
  INTEGER("add", a + b, type);
  INTEGER("sub", a - b, type);
  INTEGER("neg", -a, type);
  INTEGER("abs", is_less(a, 0, type) ? -a : a, type);
  INTEGER("min", is_less(a, b, type) ? a : b, type);
  INTEGER("max", is_less(a, b, type) ? b : a, type);
  INTEGER("div", quotient(a, b, type), type);
  INTEGER("rem", a - quotient(a, b, type) * b, type);
  INTEGER("and", a & b, type);
  INTEGER("or", a | b, type);
  INTEGER("xor", a ^ b, type);
  INTEGER("not", ~a, type);
  INTEGER("shl", b >= 64 ? 0 : a << b, type, count);
  INTEGER("shr", shift_right(a, b, type), type, count);
  INTEGER("popc", std::popcount(a), type);
  INTEGER("prmt", permute_bytes(a, b, c), type);
  INTEGER("bfe", extract_field(a, b, c, type), type, count);
  INTEGER("bfi", insert_field(a, b, c & 0xFF, d & 0xFF), type, type, count);
#undef INTEGER
  return {};
}

}  // namespace ptx
