#include "codegen/EmitScalars.h"

#include <fmt/format.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/ADT/TypeSwitch.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/EmitC/IR/EmitC.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/Matchers.h>

#include <map>

using namespace mlir;

namespace sparse_attn::tile {
namespace {

std::string literalText(Attribute value) {
  if (auto real = dyn_cast<FloatAttr>(value)) {
    if (!real.getValue().isFinite())
      return fmt::format("as_float({:#x})", real.getValue().bitcastToAPInt().getZExtValue());
    std::string digits = fmt::format("{}", real.getValue().convertToFloat());
    return digits + (digits.find_first_of(".e") == std::string::npos ? ".0f" : "f");
  }
  APInt bits = cast<IntegerAttr>(value).getValue();
  if (bits.getBitWidth() == 1)
    return bits.isOne() ? "true" : "false";
  // The most negative number is no literal in C++.
  std::string digits = bits.isMinSignedValue() ? fmt::format("({} - 1)", bits.getSExtValue() + 1)
                                               : std::to_string(bits.getSExtValue());
  return bits.getBitWidth() == 64 ? fmt::format("int64_t({})", digits) : digits;
}

/// The ops that are one call, to the device header or to CUDA's own mathematics.
StringRef functionFor(Operation *op) {
  static const llvm::StringMap<StringRef> functions = {
      {"arith.addi", "wrapping_add"},
      {"arith.subi", "wrapping_sub"},
      {"arith.muli", "wrapping_mul"},
      {"arith.divsi", "quotient"},
      {"arith.remsi", "modulo"},
      {"arith.divui", "unsigned_quotient"},
      {"arith.remui", "unsigned_modulo"},
      {"arith.floordivsi", "floor_quotient"},
      {"arith.ceildivsi", "ceil_quotient"},
      {"arith.shli", "shift_left"},
      {"arith.shrsi", "shift_right"},
      {"arith.shrui", "unsigned_shift_right"},
      {"arith.minsi", "minimum"},
      {"arith.maxsi", "maximum"},
      {"arith.minui", "unsigned_minimum"},
      {"arith.maxui", "unsigned_maximum"},
      {"arith.minnumf", "fminf"},
      {"arith.maxnumf", "fmaxf"},
      {"arith.minimumf", "minimum_or_nan"},
      {"arith.maximumf", "maximum_or_nan"},
      {"arith.divf", "divide"},
      {"arith.fptosi", "float_to_int"},
      {"math.absi", "absolute"},
      {"math.absf", "fabsf"},
      {"math.ctpop", "count_bits"},
      {"math.exp", "expf"},
      {"math.exp2", "exp2f"},
      {"math.log", "logf"},
      {"math.log2", "log2f"},
      {"math.tanh", "tanhf"},
      {"math.sqrt", "square_root"},
      {"math.floor", "floorf"},
      {"math.ceil", "ceilf"},
      {"math.sin", "sinf"},
      {"math.cos", "cosf"},
      {"math.powf", "powf"},
      {"math.erf", "erff"},
      {"math.fma", "fmaf"},
  };
  return functions.lookup(op->getName().getStringRef());
}

/// Of a predicate that holds for NaN.
arith::CmpFPredicate negation(arith::CmpFPredicate predicate) {
  using enum arith::CmpFPredicate;
  static const std::map<arith::CmpFPredicate, arith::CmpFPredicate> ordered = {
      {UEQ, ONE},
      {UGT, OLE},
      {UGE, OLT},
      {ULT, OGE},
      {ULE, OGT},
      {UNO, ORD},
      {AlwaysTrue, AlwaysFalse}};
  return ordered.at(predicate);
}

class ScalarEmitter {
public:
  ScalarEmitter(ImplicitLocOpBuilder &b, Operation *op, ValueRange operands)
      : b(b), op(op), in(operands), type(op->getResult(0).getType()) {}

  Value emit() {
    if (Value direct = emitOperator())
      return direct;
    StringRef function = functionFor(op);
    if (function.empty())
      return {};
    if (!type.isInteger(1))
      return emitCall(b, type, function, in);
    // Arithmetic on i1 is done on -1 and 0.
    SmallVector<Value> words = llvm::map_to_vector(in, [&](Value bit) { return signedValue(bit); });
    return lowBit(emitCall(b, b.getI32Type(), function, words));
  }

private:
  Value emitOperator() {
    return llvm::TypeSwitch<Operation *, Value>(op)
        .Case([&](arith::ConstantOp constant) {
          return literal(type, literalText(constant.getValue()));
        })
        .Case([&](arith::AddIOp add) {
          return add.hasNoSignedWrap() ? infix<emitc::AddOp>() : Value();
        })
        .Case([&](arith::SubIOp sub) {
          return sub.hasNoSignedWrap() ? infix<emitc::SubOp>() : Value();
        })
        .Case([&](arith::MulIOp mul) {
          return mul.hasNoSignedWrap() ? infix<emitc::MulOp>() : Value();
        })
        .Case([&](arith::AddFOp) { return infix<emitc::AddOp>(); })
        .Case([&](arith::SubFOp) { return infix<emitc::SubOp>(); })
        .Case([&](arith::MulFOp) { return infix<emitc::MulOp>(); })
        .Case([&](arith::NegFOp) { return emitc::UnaryMinusOp::create(b, type, in[0]); })
        .Case([&](arith::AndIOp) { return infix<emitc::BitwiseAndOp>(); })
        .Case([&](arith::OrIOp) { return infix<emitc::BitwiseOrOp>(); })
        .Case([&](arith::XOrIOp) { return infix<emitc::BitwiseXorOp>(); })
        .Case([&](arith::ShRSIOp) {
          APInt shift;
          bool isDefined = matchPattern(op->getOperand(1), m_ConstantInt(&shift)) &&
                           shift.ult(shift.getBitWidth());
          return isDefined ? infix<emitc::BitwiseRightShiftOp>() : Value();
        })
        .Case([&](arith::SelectOp) {
          return emitc::ConditionalOp::create(b, type, in[0], in[1], in[2]);
        })
        .Case([&](arith::CmpIOp compare) { return compareIntegers(compare.getPredicate()); })
        .Case([&](arith::CmpFOp compare) { return compareFloats(compare.getPredicate()); })
        .Case<arith::ExtSIOp, arith::SIToFPOp>(
            [&](auto) { return convert(signedValue(in[0]), type); })
        .Case<arith::ExtUIOp, arith::UIToFPOp>(
            [&](auto) { return convert(unsignedValue(in[0]), type); })
        .Case([&](arith::TruncIOp) {
          return type.isInteger(1) ? lowBit(in[0]) : convert(in[0], type);
        })
        .Case([&](arith::BitcastOp) {
          return emitCall(b, type, type.isF32() ? "as_float" : "as_int", in);
        })
        .Case([&](math::RsqrtOp) {
          return emitCall(b, type, "divide",
                          {literal(type, "1.0f"), emitCall(b, type, "square_root", in)});
        })
        .Case([&](math::Exp2Op power) { return approximate(power.getFastmath(), "ex2", in); })
        .Case(
            [&](math::Log2Op logarithm) { return approximate(logarithm.getFastmath(), "lg2", in); })
        .Case([&](arith::DivFOp quotient) {
          return matchPattern(quotient.getLhs(), m_OneFloat())
                     ? approximate(quotient.getFastmath(), "rcp", in[1])
                     : Value();
        })
        .Default(Value());
  }

  Value literal(Type of, StringRef text) { return emitc::LiteralOp::create(b, of, text); }
  Value convert(Value value, Type to) { return emitc::CastOp::create(b, to, value); }
  template <typename Op>
  Value infix() {
    return Op::create(b, type, in[0], in[1]);
  }
  Value compare(emitc::CmpPredicate predicate, Value left, Value right) {
    return emitc::CmpOp::create(b, b.getI1Type(), predicate, left, right);
  }
  Value approximate(arith::FastMathFlags flags, StringRef callee, ValueRange operands) {
    return bitEnumContainsAll(flags, arith::FastMathFlags::afn)
               ? emitCall(b, type, callee, operands)
               : Value();
  }
  Value lowBit(Value word) {
    Type of = word.getType();
    return convert(emitc::BitwiseAndOp::create(b, of, word, literal(of, "1")), b.getI1Type());
  }
  Value signedValue(Value value) {
    if (!value.getType().isInteger(1))
      return value;
    return emitc::UnaryMinusOp::create(b, b.getI32Type(), convert(value, b.getI32Type()));
  }
  Value unsignedValue(Value value) {
    unsigned width = value.getType().getIntOrFloatBitWidth();
    return width == 1 ? value : convert(value, b.getIntegerType(width, /*isSigned=*/false));
  }

  Value compareIntegers(arith::CmpIPredicate predicate) {
    using enum emitc::CmpPredicate;
    // In the order of CmpIPredicate.
    constexpr std::array operators{eq, ne, lt, le, gt, ge, lt, le, gt, ge};
    auto read = [&](Value value) {
      return predicate >= arith::CmpIPredicate::ult ? unsignedValue(value) : signedValue(value);
    };
    Value left = read(in[0]);
    return compare(operators.at(static_cast<size_t>(predicate)), left, read(in[1]));
  }

  Value compareFloats(arith::CmpFPredicate predicate) {
    using enum emitc::CmpPredicate;
    auto either = [&](emitc::CmpPredicate first, emitc::CmpPredicate second) -> Value {
      Value left = compare(first, in[0], in[1]);
      return emitc::BitwiseOrOp::create(b, type, left, compare(second, in[0], in[1]));
    };
    switch (predicate) {
    case arith::CmpFPredicate::AlwaysFalse:
      return literal(type, "false");
    case arith::CmpFPredicate::OEQ:
      return compare(eq, in[0], in[1]);
    case arith::CmpFPredicate::OGT:
      return compare(gt, in[0], in[1]);
    case arith::CmpFPredicate::OGE:
      return compare(ge, in[0], in[1]);
    case arith::CmpFPredicate::OLT:
      return compare(lt, in[0], in[1]);
    case arith::CmpFPredicate::OLE:
      return compare(le, in[0], in[1]);
    case arith::CmpFPredicate::UNE:
      return compare(ne, in[0], in[1]);
    case arith::CmpFPredicate::ONE:
      return either(lt, gt);
    case arith::CmpFPredicate::ORD:
      return either(le, gt);
    default:
      return emitc::LogicalNotOp::create(b, type, compareFloats(negation(predicate)));
    }
  }

  ImplicitLocOpBuilder &b;
  Operation *op;
  ValueRange in;
  Type type;
};

} // namespace

Value emitCall(ImplicitLocOpBuilder &b, Type result, StringRef callee, ValueRange operands) {
  auto call =
      emitc::CallOpaqueOp::create(b, result ? TypeRange(result) : TypeRange(), callee, operands);
  return result ? call.getResult(0) : Value();
}

Value emitScalar(ImplicitLocOpBuilder &b, Operation *op, ValueRange operands) {
  auto isScalar = [](Type type) {
    return type.isF32() || type.isInteger(1) || type.isInteger(32) || type.isInteger(64);
  };
  if (op->getNumResults() != 1 || !isScalar(op->getResult(0).getType()) ||
      !llvm::all_of(op->getOperandTypes(), isScalar))
    return {};
  return ScalarEmitter(b, op, operands).emit();
}

} // namespace sparse_attn::tile
