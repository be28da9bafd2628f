// FP32, FP16 and pairs of FP16, all computed in FP32. The approximate instructions are exact here.
#include <algorithm>
#include <cmath>

#include "decoder.hpp"
#include "half.hpp"

namespace ptx {
namespace {

using Floats = Lanes<float>;

// `half` picks the low (0) or the high (1) value of a pair.
Floats read_floats(const Warp& warp, Register source, Type type, int half = 0) {
  const Bits& bits = warp.read(source);
  if (type.bytes == 4 && !type.is_pair) return std::bit_cast<Floats>(bits);
  Floats values;
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = from_half(bits[lane] >> 16 * half);
  return values;
}

// What an opcode's modifiers do to its result, and how that is stored.
struct FloatResult {
  FloatResult(Decoder& statement, Type result_type)
      : target(statement.single(0)),
        type(result_type),
        relu(statement.accept("relu")),
        saturates(statement.accept("sat")),
        stays_finite(statement.accept("satfinite")),
        flushes(statement.accept("ftz")) {
    if (relu || stays_finite) statement.require_target(80);
  }

  void write(Warp& warp, const Floats& low, const Floats& high) const {
    Bits bits = encode(low);
    if (type.is_pair) {
      const Bits high_bits = encode(high);
      for (int lane = 0; lane < kLanes; ++lane) bits[lane] |= high_bits[lane] << 16;
    }
    warp.write(target, bits);
  }

  Bits encode(Floats values) const {
    const bool is_half = type.bytes == 2 || type.is_pair;
    if (relu) {
      for (float& value : values) value = value < 0 ? 0 : value;
    }
    if (saturates) {
      for (float& value : values) value = value > 0 ? std::min(value, 1.0f) : 0;
    }
    if (stays_finite) {
      for (float& value : values) value = std::clamp(value, -65504.0f, 65504.0f);
    }
    if (flushes) {
      const float smallest = is_half ? 0x1p-14f : 0x1p-126f;
      for (float& value : values) value = std::fabs(value) < smallest ? std::copysign(0.0f, value) : value;
    }
    if (!is_half) return std::bit_cast<Bits>(values);
    Bits bits;
    for (int lane = 0; lane < kLanes; ++lane) bits[lane] = to_half(values[lane]);
    return bits;
  }

  Register target;
  Type type;
  bool relu, saturates, stays_finite, flushes;
};

using FloatFormula = Floats (*)(const Floats&, const Floats&, const Floats&);

// Applies a formula of up to three operands. The last operand also stands for any that are missing.
Action float_action(Decoder& statement, Type source, FloatFormula formula) {
  statement.accept_any({"rn", "approx", "full"});
  const FloatResult result(statement, statement.types[0]);
  const std::size_t last = statement.operand_count() - 1;
  const Register a = statement.single(1), b = statement.single(std::min<std::size_t>(2, last)),
                 c = statement.single(last);
  return [=](Warp& warp) {
    const auto apply = [&](int half) {
      return formula(read_floats(warp, a, source, half), read_floats(warp, b, source, half),
                     read_floats(warp, c, source, half));
    };
    const Floats low = apply(0);
    result.write(warp, low, source.is_pair ? apply(1) : low);
  };
}

// A FloatFormula, from an expression in one lane's operands a, b and c.
#define EACH_LANE(expression)                                          \
  [](const Floats& first, const Floats& second, const Floats& third) { \
    Floats values;                                                     \
    for (int lane = 0; lane < kLanes; ++lane) {                        \
      const float a = first[lane], b = second[lane], c = third[lane];  \
      values[lane] = expression;                                       \
    }                                                                  \
    return values;                                                     \
  }

FloatFormula decode_rounding(Decoder& statement) {
  if (statement.accept("rni")) return EACH_LANE(std::nearbyint(a));
  if (statement.accept("rzi")) return EACH_LANE(std::trunc(a));
  if (statement.accept("rmi")) return EACH_LANE(std::floor(a));
  if (statement.accept("rpi")) return EACH_LANE(std::ceil(a));
  return EACH_LANE(a);
}

Action decode_float_to_integer(Decoder& statement, Type to, Type from) {
  if (to.bytes == 8) statement.unknown();
  statement.accept("ftz");
  const FloatFormula round = decode_rounding(statement);
  const Register target = statement.single(0), source = statement.single(1);
  const double span = std::ldexp(1.0, to.bits()), lowest = to.kind == 's' ? -span / 2 : 0;
  return [=](Warp& warp) {
    const Floats values = read_floats(warp, source, from), whole = round(values, values, values);
    WideBits integers;
    for (int lane = 0; lane < kLanes; ++lane) {
      const double clamped = std::isnan(whole[lane]) ? 0 : std::clamp<double>(whole[lane], lowest, lowest + span - 1);
      integers[lane] = static_cast<std::int64_t>(clamped);
    }
    warp.write_wide(target, integers);
  };
}

Action decode_conversion(Decoder& statement, Type to, Type from) {
  if (to.kind != 'f') return decode_float_to_integer(statement, to, from);
  if (from.kind == 'f' && !to.is_pair) return float_action(statement, from, decode_rounding(statement));
  statement.accept("rn");
  const FloatResult result(statement, to);
  const Register source = statement.single(1);
  if (to.is_pair) {  // the first source goes to the high half
    statement.require_target(80);
    const Register low = statement.single(2);
    return [=](Warp& warp) { result.write(warp, read_floats(warp, low, from), read_floats(warp, source, from)); };
  }
  return [=](Warp& warp) {
    const WideBits integers = read_integers(warp, source, from);
    Floats values;
    for (int lane = 0; lane < kLanes; ++lane) {
      values[lane] = from.kind == 's' ? float(static_cast<std::int64_t>(integers[lane])) : float(integers[lane]);
    }
    result.write(warp, values, values);
  };
}

Action decode_float_comparison(Decoder& statement, Type type) {
  if (type.is_pair) statement.unknown();
  statement.accept("ftz");
  const std::string test = statement.accept_any(
      {"eq", "ne", "lt", "le", "gt", "ge", "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan"});
  const std::string order = test.substr(0, 2);
  const bool if_less = order == "ne" || order == "lt" || order == "le" || test == "num";
  const bool if_equal = order == "eq" || order == "le" || order == "ge" || test == "num";
  const bool if_greater = order == "ne" || order == "gt" || order == "ge" || test == "num";
  const bool if_nan = test == "nan" || test.ends_with('u');
  const Register target = statement.single(0), first = statement.single(1), second = statement.single(2);
  return [=](Warp& warp) {
    const Floats a = read_floats(warp, first, type), b = read_floats(warp, second, type);
    Bits holds;
    for (int lane = 0; lane < kLanes; ++lane) {
      holds[lane] = a[lane] < b[lane]    ? if_less
                    : a[lane] > b[lane]  ? if_greater
                    : a[lane] == b[lane] ? if_equal
                                         : if_nan;
    }
    warp.write(target, holds);
  };
}

// min and max give the operand that is a number, unless the opcode has .NaN.
FloatFormula decode_extreme(Decoder& statement, Type type) {
  const bool keeps_nan = statement.accept("NaN");
  if (keeps_nan || type.bytes == 2 || type.is_pair) statement.require_target(80);
  if (statement.operand_count() != 3) statement.unknown();
  if (statement.name() == "min") {
    if (keeps_nan) return EACH_LANE(a < b || a != a ? a : b);
    return EACH_LANE(a < b || b != b ? a : b);
  }
  if (keeps_nan) return EACH_LANE(a > b || a != a ? a : b);
  return EACH_LANE(a > b || b != b ? a : b);
}

FloatFormula decode_arithmetic(Decoder& statement, Type type) {
  const std::string& name = statement.name();
  if (name == "min" || name == "max") return decode_extreme(statement, type);
  if (name == "add") return EACH_LANE(a + b);
  if (name == "sub") return EACH_LANE(a - b);
  if (name == "mul") return EACH_LANE(a * b);
  if (name == "div") return EACH_LANE(a / b);
  if (name == "fma" || name == "mad") return EACH_LANE(std::fma(a, b, c));
  if (name == "neg") return EACH_LANE(-a);
  if (name == "abs") return EACH_LANE(std::fabs(a));
  if (name == "copysign") return EACH_LANE(std::copysign(b, a));
  if (name == "rcp") return EACH_LANE(1 / a);
  if (name == "sqrt") return EACH_LANE(std::sqrt(a));
  if (name == "rsqrt") return EACH_LANE(1 / std::sqrt(a));
  if (name == "ex2") return EACH_LANE(std::exp2(a));
  if (name == "lg2") return EACH_LANE(std::log2(a));
  if (name == "sin") return EACH_LANE(std::sin(a));
  if (name == "cos") return EACH_LANE(std::cos(a));
  statement.unknown();
}

#undef EACH_LANE

}  // namespace

Action decode_float(Decoder& statement) {
  const std::vector<Type>& types = statement.types;
  const std::string& name = statement.name();
  const bool only_moves_bits = name == "mov" || name == "selp";
  if (only_moves_bits || std::none_of(types.begin(), types.end(), [](Type type) { return type.kind == 'f'; }))
    return {};
  if (name == "cvt") return decode_conversion(statement, types[0], types.at(1));
  if (name == "setp") return decode_float_comparison(statement, types[0]);
  return float_action(statement, types[0], decode_arithmetic(statement, types[0]));
}

}  // namespace ptx
