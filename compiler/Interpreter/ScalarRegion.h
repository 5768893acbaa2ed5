#pragma once

#include "compiler/Interpreter/Environment.h"
#include "compiler/Interpreter/KeySet.h"

namespace sparse_attn::interpreter {

/// A mask's or a score's region as a flat list of instructions, each of which handles many keys.
///
/// Floats are f64. Those that decide something round to f32 after each op, as a kernel's do, since
/// a decision that falls the other way is no small error: all floats of a mask, and in a score
/// region those that lead to a comparison or to an integer without depending on the score.
class ScalarRegion {
public:
  static constexpr size_t lanes = 64;

  /// An integer of any width, i1 too, is kept sign-extended.
  union Scalar {
    int64_t integer;
    double real;
  };
  using Register = std::array<Scalar, lanes>;
  /// The region's arguments, then the result of each op. A thread brings its own.
  using Registers = std::vector<Register>;
  /// Computes the first so many lanes.
  using Instruction = std::function<void(Registers &, size_t)>;

  ScalarRegion(mlir::Region &region, Environment &environment);

  bool usesHead() const { return headIsUsed; }
  /// For a mask: those of `keys` for which it holds. A key is a pool of `stride` tokens, and the
  /// mask is asked about the last.
  KeySet filterKeys(const Query &query, const KeySet &keys, int64_t stride) const;
  /// For a score region: replaces the score of each key. There are at most `lanes` keys.
  void modifyScores(const Query &query, std::span<const int64_t> keys, std::span<double> scores,
                    Registers &registers) const;
  /// For a pullback: replaces the gradient of each key's modified score by that of its score.
  void pullBack(const Query &query, std::span<const int64_t> keys, std::span<const double> scores,
                std::span<double> gradients, Registers &registers) const;
  /// After `pullBack` of `count` keys: calls `add(place, term)` for what goes to a table's
  /// gradient, which is contiguous.
  void forEachAddend(size_t table, size_t count, const Registers &registers,
                     llvm::function_ref<void(int64_t, double)> add) const;

private:
  /// An `accumulate`, by its registers.
  struct Accumulation {
    size_t table, term;
    std::vector<size_t> indices;
    std::optional<size_t> condition;
    std::vector<int64_t> shape;
  };

  const Register &evaluate(const Query &query, std::span<const int64_t> keys,
                           Registers &registers) const;

  /// Where batch, head, t and s start.
  size_t firstIndex;
  size_t registerCount = 0;
  size_t result = 0;
  bool headIsUsed;
  std::vector<Instruction> instructions;
  std::vector<Accumulation> accumulations;
};

/// What `op` does. It reads the registers `operands` and writes `result`.
ScalarRegion::Instruction makeInstruction(mlir::Operation *op, std::span<const size_t> operands,
                                          size_t result, Environment &environment);

} // namespace sparse_attn::interpreter
