#pragma once

#include "dialect/SparseAttn/Losses.h"
#include "dialect/SparseAttn/Selections.h"
#include "dialect/SparseAttn/SignatureBuilder.h"

namespace sparse_attn::ir {

/// What each op demands of its tensors and expressions. Checks the ops in order, and stops at the
/// first error, so a rule may trust the ops before its own.
class ShapeRules {
public:
  explicit ShapeRules(ProgramOp program);

  SignatureBuilder builder;

private:
  using Content = Signature::Content;

  /// A tensor in one role of an op.
  struct Operand : TensorInfo {
    Operand(mlir::Value tensor, llvm::StringRef role);
    std::string name;
  };

  /// The sizes that an attend or a selection gives its pattern.
  struct Problem {
    /// Starts with the axes B, S and H.
    Operand query;
    std::string keyName;
    Expr tokens, stride, entries;
    bool choosesCandidates = false;
    /// The widths of the lists met so far, summed.
    Expr listSlots = 0;
    bool hasList = false;
    bool hasUnion = false;
  };

  /// `layouts` are the allowed shapes, such as "[B, N]", and differ in rank.
  bool expect(mlir::Value tensor, llvm::StringRef role, llvm::ArrayRef<llvm::StringRef> types,
              llvm::ArrayRef<llvm::StringRef> layouts);
  /// Axis `i` of `a` and axis `j` of `b` both are `what`.
  void match(const std::string &what, const Operand &a, size_t i, const Operand &b, size_t j);
  void checkExtent(const Expr &size, const std::string &what, int64_t least = 0);
  /// An argument of an op that is a size, and is compiled in.
  void checkCompiled(const Expr &size, const std::string &what, int64_t least);
  void checkHeadSize(const Expr &size, const std::string &what);
  /// Checks an axis whose entries are each shared by a group of query heads.
  void checkHeadAxis(const Operand &tensor, size_t axis, const Operand &query);
  /// Checks the axes B, S and H.
  void checkRows(const Operand &rows);
  void checkScale(std::optional<Expr> scale);
  /// False if a type or a rank is wrong.
  bool checkProducts(mlir::Value queries, mlir::Value keys);

  void checkSource(AttentionOp op, const KeySource &source);
  void check(AttendOp op);
  void check(MergeOp op);
  /// The first is [B, S, H, Dv], and the others are that or [B, S, H].
  void checkParts(mlir::ValueRange tensors);

  void checkIndexCount(const Operand &tensor, size_t expected, size_t actual);
  /// Of one element, which so many i32 indices name.
  void checkElement(const Operand &tensor, size_t indices);
  void check(ReadOp op);
  void check(ContainsOp op);
  void check(ValueOp op);

  // PatternRules.cpp
  void check(CausalOp op);
  void check(TailOp op);
  void check(WindowOp op);
  void check(PrefixOp op);
  void check(DocumentsOp op);
  void check(BlocksOp op);
  void check(IndicesOp op);
  void check(ListedOp op);
  void fit(mlir::Value pattern, Problem &problem);
  void fitLeaf(PrefixOp op, Problem &problem);
  void fitLeaf(DocumentsOp op, Problem &problem);
  void fitLeaf(BlocksOp op, Problem &problem);
  void fitLeaf(IndicesOp op, Problem &problem);
  void fitLeaf(ExpandOp op, Problem &problem);
  void fitLeaf(ChosenOp op, Problem &problem);
  /// Each of the `k` chosen entries stands for `run` keys.
  void fitSelection(mlir::Value scores, const Expr &k, const Expr &run, Problem &problem);

  // RowRules.cpp. The first is false if the type or the rank is wrong.
  bool checkRowInput(mlir::Value input, const TensorInfo &result);
  /// These take the forward op or its gradient.
  template <typename Op>
  void checkGateAndBias(Op op);
  template <typename Op>
  void checkPool(Op op, const TensorInfo &result);
  template <typename Op>
  void checkNorm(Op op);
  void check(PoolOp op);
  void check(RmsNormOp op);
  void check(RopeOp op);
  void check(GateOp op);

  // SelectionRules.cpp. The first is false if the type or the rank is wrong.
  bool checkScores(mlir::Value scores);
  static Problem candidatesOf(mlir::Value scores);
  void check(ScoreOp op);
  void check(const Selection &selection);
  void check(ListOp op);
  void check(SelectOp op);
  void check(TokenListOp op);

  // ViewRules.cpp
  bool expectInput(mlir::Value tensor, llvm::StringRef role);
  void checkWritten(mlir::Value input);
  void checkHostInteger(const Expr &value, const std::string &what);
  /// The op's operand has `extra` elements more than there are requests.
  bool checkLength(mlir::Operation *op, const Expr &dimension, llvm::StringRef role, int64_t extra);
  /// `rowAxes` axes of the input name a row.
  void checkFormat(ViewOp op, size_t rowAxes);
  void checkRoom(ViewOp op, const Length &length);
  void check(RaggedOp op);
  void check(LengthsOp op);
  void check(ViewOp op);
  void check(AppendOp op);
  void check(ReportOp op);

  // GradientRules.cpp
  void checkLike(mlir::Value tensor, llvm::StringRef role, llvm::StringRef type,
                 llvm::ArrayRef<Expr> shape);
  /// The same, and the axes after the first two are compiled in.
  void checkRowsLike(mlir::Value tensor, llvm::StringRef role, llvm::StringRef type,
                     llvm::ArrayRef<Expr> shape);
  /// Both are `float`[B, S, H, Dv].
  bool checkUpstreamOf(mlir::Value out, mlir::Value upstream);
  /// `tensor` is null, or `f32` with the first three axes of `rows`.
  void checkPerHead(mlir::Value tensor, llvm::StringRef role, mlir::Value rows);
  bool expectReal(mlir::Value tensor, llvm::StringRef role);
  void check(AttendGradOp op);
  void check(AccumulateOp op);
  void check(DeltaOp op);
  void check(SinksGradOp op);
  void check(MergeGradOp op);
  void check(GateGradOp op);
  void check(PoolGradOp op);
  void check(RmsNormGradOp op);
  void check(SumOp op);
  void check(ZerosOp op);
  void check(RecallOp op);

  // Losses.cpp
  void check(const Divergence &divergence);
  void check(ListPoolsOp op);
  void check(ScoreGradOp op);
};

} // namespace sparse_attn::ir
