// The meaning of each op that a scalar region may hold. Every one is defined for all operands.

#include "compiler/Interpreter/ScalarRegion.h"
#include "support/Floats.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

namespace sparse_attn::interpreter {
namespace {

namespace arith = mlir::arith;
namespace math = mlir::math;
using Instruction = ScalarRegion::Instruction;
using Registers = ScalarRegion::Registers;
using Scalar = ScalarRegion::Scalar;
/// Wide enough that no operation on two i64 overflows. A result wraps as it is stored.
using Wide = __int128;

Wide quotient(Wide a, Wide b) { return b == 0 ? 0 : a / b; }
Wide remainder(Wide a, Wide b) { return b == 0 ? 0 : a % b; }
bool roundsUp(Wide a, Wide b) { return remainder(a, b) != 0 && (a < 0) != (b < 0); }
bool roundsDown(Wide a, Wide b) { return remainder(a, b) != 0 && (a < 0) == (b < 0); }

/// NaN wins, and -0 is less than 0.
double maximum(double a, double b) {
  if (std::isunordered(a, b))
    return a + b;
  return a > b || (a == b && std::signbit(b)) ? a : b;
}

/// Makes the instruction of one op out of a function on one lane.
class InstructionMaker {
public:
  InstructionMaker(mlir::Operation *op, std::span<const size_t> operands, size_t result,
                   Environment &environment)
      : op(op), operands(operands), result(result), environment(environment),
        resultBits(op->getResult(0).getType().getIntOrFloatBitWidth()) {}

  Instruction make() const {
    for (Instruction made : {makeSource(), makeInteger(), makeFloat(), makeConversion()})
      if (made)
        return made;
    cannotInterpret(op);
  }

private:
  /// Each gives nothing for an op of another kind.
  Instruction makeSource() const;
  Instruction makeInteger() const;
  Instruction makeFloat() const;
  Instruction makeConversion() const;
  Instruction makeRead(ir::ReadOp read) const;
  Instruction makeComparison(arith::CmpIPredicate predicate) const;

  static void store(Scalar &to, double value, unsigned) { to.real = value; }
  static void store(Scalar &to, Scalar value, unsigned) { to = value; }
  template <typename Integer>
  static void store(Scalar &to, Integer value, unsigned bits) {
    to.integer = llvm::SignExtend64(uint64_t(value), bits);
  }

  /// `function` receives a lane of up to three operands.
  template <typename Function>
  Instruction eachLane(Function function) const {
    std::array<size_t, 3> from{};
    llvm::copy(operands, from.begin());
    return [function, from, to = result, bits = resultBits](Registers &registers, size_t count) {
      const auto &a = registers[from[0]], &b = registers[from[1]], &c = registers[from[2]];
      auto &target = registers[to];
      for (size_t lane = 0; lane < count; ++lane)
        store(target[lane], function(a[lane], b[lane], c[lane]), bits);
    };
  }
  template <typename Value>
  Instruction constant(Value value) const {
    return eachLane([value](Scalar, Scalar, Scalar) { return value; });
  }
  template <typename Function>
  Instruction onSigned(Function function) const {
    return eachLane([function](Scalar a, Scalar b, Scalar) {
      return function(Wide(a.integer), Wide(b.integer));
    });
  }
  template <typename Function>
  Instruction onUnsigned(Function function) const {
    auto mask =
        llvm::maskTrailingOnes<uint64_t>(op->getOperand(0).getType().getIntOrFloatBitWidth());
    return eachLane([function, mask](Scalar a, Scalar b, Scalar) {
      return function(Wide(a.integer & mask), Wide(b.integer & mask));
    });
  }
  Instruction onReal(double (*function)(double)) const {
    return eachLane([function](Scalar a, Scalar, Scalar) { return function(a.real); });
  }
  template <typename Function>
  Instruction onReals(Function function) const {
    return eachLane([function](Scalar a, Scalar b, Scalar) { return function(a.real, b.real); });
  }

  mlir::Operation *op;
  std::span<const size_t> operands;
  size_t result;
  Environment &environment;
  unsigned resultBits;
};

Instruction InstructionMaker::makeSource() const {
  if (auto read = llvm::dyn_cast<ir::ReadOp>(op))
    return makeRead(read);
  if (auto value = llvm::dyn_cast<ir::ValueOp>(op))
    return value.getType().isF32()
               ? constant(roundTo(ElementType::F32, environment.real(value.getValueExpr())))
               : constant(environment.integer(value.getValueExpr()));
  auto literal = llvm::dyn_cast<arith::ConstantOp>(op);
  if (!literal)
    return {};
  if (auto real = llvm::dyn_cast<mlir::FloatAttr>(literal.getValue()))
    return constant(real.getValueAsDouble());
  return constant(llvm::cast<mlir::IntegerAttr>(literal.getValue()).getValue().getSExtValue());
}

Instruction InstructionMaker::makeRead(ir::ReadOp read) const {
  const Tensor &tensor = environment.whole(read.getTensor());
  std::span rest = operands.subspan(1 + tensor.rank());
  std::vector<size_t> indices(operands.begin() + 1, rest.begin());
  std::optional<size_t> condition, otherwise;
  if (read.getCondition())
    condition = rest.front();
  if (read.getOtherwise())
    otherwise = rest.back();

  return [=, &tensor, real = read.getType().isF32(), to = result,
          bits = resultBits](Registers &registers, size_t count) {
    std::array<int64_t, TensorView::maxRank> index{};
    for (size_t lane = 0; lane < count; ++lane) {
      bool present = !condition || registers[*condition][lane].integer;
      for (int axis = 0; axis < tensor.rank(); ++axis) {
        index[axis] = registers[indices[axis]][lane].integer;
        present = present && index[axis] >= 0 && index[axis] < tensor.size(axis);
      }
      double element = present ? tensor.at(Index(index).first(tensor.rank())) : 0;
      if (!present && otherwise)
        registers[to][lane] = registers[*otherwise][lane];
      else if (real)
        store(registers[to][lane], element, bits);
      else
        store(registers[to][lane], int64_t(element), bits);
    }
  };
}

Instruction InstructionMaker::makeInteger() const {
  // Division by zero gives 0, and a shift counts modulo the width.
  auto shiftLeft = [last = resultBits - 1](Wide a, Wide b) { return a << (b & last); };
  auto shiftRight = [last = resultBits - 1](Wide a, Wide b) { return a >> (b & last); };
  auto least = [](Wide a, Wide b) { return std::min(a, b); };
  auto greatest = [](Wide a, Wide b) { return std::max(a, b); };
  return llvm::TypeSwitch<mlir::Operation *, Instruction>(op)
      .Case([&](arith::AddIOp) { return onSigned(std::plus()); })
      .Case([&](arith::SubIOp) { return onSigned(std::minus()); })
      .Case([&](arith::MulIOp) { return onSigned(std::multiplies()); })
      .Case([&](arith::DivSIOp) { return onSigned(quotient); })
      .Case([&](arith::DivUIOp) { return onUnsigned(quotient); })
      .Case([&](arith::RemSIOp) { return onSigned(remainder); })
      .Case([&](arith::RemUIOp) { return onUnsigned(remainder); })
      .Case([&](arith::FloorDivSIOp) {
        return onSigned([](Wide a, Wide b) { return quotient(a, b) - roundsUp(a, b); });
      })
      .Case([&](arith::CeilDivSIOp) {
        return onSigned([](Wide a, Wide b) { return quotient(a, b) + roundsDown(a, b); });
      })
      .Case([&](arith::MinSIOp) { return onSigned(least); })
      .Case([&](arith::MinUIOp) { return onUnsigned(least); })
      .Case([&](arith::MaxSIOp) { return onSigned(greatest); })
      .Case([&](arith::MaxUIOp) { return onUnsigned(greatest); })
      .Case([&](arith::ShLIOp) { return onSigned(shiftLeft); })
      .Case([&](arith::ShRSIOp) { return onSigned(shiftRight); })
      .Case([&](arith::ShRUIOp) { return onUnsigned(shiftRight); })
      .Case([&](arith::AndIOp) { return onSigned(std::bit_and()); })
      .Case([&](arith::OrIOp) { return onSigned(std::bit_or()); })
      .Case([&](arith::XOrIOp) { return onSigned(std::bit_xor()); })
      .Case([&](math::AbsIOp) { return onSigned([](Wide a, Wide) { return a < 0 ? -a : a; }); })
      .Case([&](arith::CmpIOp compare) { return makeComparison(compare.getPredicate()); })
      .Default(Instruction());
}

Instruction InstructionMaker::makeComparison(arith::CmpIPredicate predicate) const {
  using enum arith::CmpIPredicate;
  bool ifLess = llvm::is_contained({ne, slt, sle, ult, ule}, predicate);
  bool ifEqual = llvm::is_contained({eq, sle, sge, ule, uge}, predicate);
  bool ifGreater = llvm::is_contained({ne, sgt, sge, ugt, uge}, predicate);
  auto holds = [=](Wide a, Wide b) { return a == b ? ifEqual : (a < b ? ifLess : ifGreater); };
  return llvm::is_contained({ult, ule, ugt, uge}, predicate) ? onUnsigned(holds) : onSigned(holds);
}

Instruction InstructionMaker::makeFloat() const {
  return llvm::TypeSwitch<mlir::Operation *, Instruction>(op)
      .Case([&](arith::AddFOp) { return onReals(std::plus()); })
      .Case([&](arith::SubFOp) { return onReals(std::minus()); })
      .Case([&](arith::MulFOp) { return onReals(std::multiplies()); })
      .Case([&](arith::DivFOp) { return onReals(std::divides()); })
      .Case([&](arith::NegFOp) { return onReal([](double a) { return -a; }); })
      .Case([&](arith::MaximumFOp) { return onReals(maximum); })
      .Case([&](arith::MinimumFOp) {
        return onReals([](double a, double b) { return -maximum(-a, -b); });
      })
      .Case([&](arith::MaxNumFOp) {
        return onReals([](double a, double b) { return std::fmax(a, b); });
      })
      .Case([&](arith::MinNumFOp) {
        return onReals([](double a, double b) { return std::fmin(a, b); });
      })
      .Case(
          [&](math::PowFOp) { return onReals([](double a, double b) { return std::pow(a, b); }); })
      .Case([&](math::AbsFOp) { return onReal(std::fabs); })
      .Case([&](math::ExpOp) { return onReal(std::exp); })
      .Case([&](math::Exp2Op) { return onReal(std::exp2); })
      .Case([&](math::LogOp) { return onReal(std::log); })
      .Case([&](math::Log2Op) { return onReal(std::log2); })
      .Case([&](math::TanhOp) { return onReal(std::tanh); })
      .Case([&](math::SqrtOp) { return onReal(std::sqrt); })
      .Case([&](math::RsqrtOp) { return onReal([](double a) { return 1 / std::sqrt(a); }); })
      .Case([&](math::FloorOp) { return onReal(std::floor); })
      .Case([&](math::CeilOp) { return onReal(std::ceil); })
      .Case([&](math::SinOp) { return onReal(std::sin); })
      .Case([&](math::CosOp) { return onReal(std::cos); })
      .Case([&](math::ErfOp) { return onReal(std::erf); })
      .Case([&](math::FmaOp) {
        return eachLane(
            [](Scalar a, Scalar b, Scalar c) { return std::fma(a.real, b.real, c.real); });
      })
      .Case([&](arith::CmpFOp compare) {
        return onReals([predicate = compare.getPredicate()](double a, double b) {
          return arith::applyCmpPredicate(predicate, llvm::APFloat(a), llvm::APFloat(b));
        });
      })
      .Default(Instruction());
}

Instruction InstructionMaker::makeConversion() const {
  auto same = [](Wide a, Wide) { return a; };
  auto toReal = [](Wide a, Wide) { return double(int64_t(a)); };
  auto saturate = [](Scalar a, Scalar, Scalar) {
    return std::isnan(a.real) ? 0 : int32_t(std::clamp<double>(a.real, INT32_MIN, INT32_MAX));
  };
  return llvm::TypeSwitch<mlir::Operation *, Instruction>(op)
      .Case<arith::ExtSIOp, arith::TruncIOp>([&](auto) { return onSigned(same); })
      .Case([&](arith::ExtUIOp) { return onUnsigned(same); })
      .Case([&](arith::SIToFPOp) { return onSigned(toReal); })
      .Case([&](arith::UIToFPOp) { return onUnsigned(toReal); })
      .Case([&](arith::FPToSIOp) { return eachLane(saturate); })
      .Case([&](arith::SelectOp) {
        return eachLane(
            [](Scalar condition, Scalar a, Scalar b) { return condition.integer ? a : b; });
      })
      .Default(Instruction());
}

} // namespace

Instruction makeInstruction(mlir::Operation *op, std::span<const size_t> operands, size_t result,
                            Environment &environment) {
  return InstructionMaker(op, operands, result, environment).make();
}

} // namespace sparse_attn::interpreter
