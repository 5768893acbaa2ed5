// What each op demands of its tensors and expressions.

#include "dialect/SparseAttn/Limits.h"
#include "dialect/SparseAttn/SignatureBuilder.h"
#include "dialect/SparseAttn/Verify.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

#include <limits>

using namespace mlir;

namespace sparse_attn::ir {
namespace {

using Content = Signature::Content;

/// A tensor in one role of an op.
struct Operand {
  Operand(Value tensor, StringRef role)
      : name(externalName(tensor).value_or("the " + role.str())), shape(tensorInfo(tensor).shape) {}

  std::string name;
  std::vector<Expr> shape;
};

/// The sizes that an attend gives its pattern.
struct Problem {
  Operand query, key;
  /// The widths of the lists met so far, summed.
  Expr listSlots = 0;
  bool hasList = false;
  bool hasUnion = false;
};

class ShapeRules {
public:
  explicit ShapeRules(ProgramOp program) : builder(program) {
    for (Operation &op : program.block()) {
      if (!builder.ok())
        return;
      op.walk<WalkOrder::PreOrder>([&](Operation *nested) {
        builder.setCurrentOp(nested);
        TypeSwitch<Operation *>(nested)
            .Case<AttendOp, MergeOp, WindowOp, PrefixOp, DocumentsOp, BlocksOp, IndicesOp, ListedOp,
                  ReadOp, ValueOp, ContainsOp>([&](auto known) { check(known); });
      });
    }
  }

  SignatureBuilder builder;

private:
  /// `layouts` are the allowed shapes, such as "[B, N]", and differ in rank.
  bool expect(Value tensor, StringRef role, ArrayRef<StringRef> types,
              ArrayRef<StringRef> layouts) {
    const std::vector<Expr> shape = tensorInfo(tensor).shape;
    if (llvm::is_contained(types, declaredType(tensor)) &&
        llvm::any_of(layouts, [&](StringRef axes) { return axes.count(',') + 1 == shape.size(); }))
      return true;
    SmallVector<std::string> allowed;
    for (StringRef type : types)
      for (StringRef layout : layouts)
        allowed.push_back((type + layout).str());
    builder.error(role.str() + " must be " + llvm::join(allowed, " or ") + ", but " +
                  externalName(tensor).value_or("it") + " is " + declaredType(tensor).str() + "[" +
                  llvm::join(llvm::map_to_vector(shape, std::mem_fn(&Expr::str)), ", ") + "]");
    return false;
  }

  /// Axis `i` of `a` and axis `j` of `b` both are `what`.
  void match(const std::string &what, const Operand &a, size_t i, const Operand &b, size_t j) {
    builder.requireEqual(a.shape[i], what + " of " + a.name, b.shape[j], "that of " + b.name);
  }

  void checkExtent(const Expr &size, const std::string &what, int64_t least = 0) {
    builder.requireBetween(size, what, least, limits::extent);
  }

  void checkHeadSize(const Expr &size, const std::string &what) {
    builder.requireBetween(size, what, 1, limits::headSize);
    builder.compile(size);
  }

  /// Checks an axis whose entries are each shared by a group of query heads.
  void checkHeadAxis(const Operand &tensor, size_t axis, const Operand &query) {
    builder.requireDivides(tensor.shape[axis], "the heads of " + tensor.name, query.shape[2]);
    builder.compile(tensor.shape[axis]);
  }

  /// Checks the axes B, S and H.
  void checkRows(const Operand &rows) {
    checkExtent(rows.shape[0], "the batch size of " + rows.name);
    checkExtent(rows.shape[1], "the length of " + rows.name);
    checkExtent(rows.shape[2], "the heads of " + rows.name, 1);
    builder.compile(rows.shape[2]);
  }

  void check(AttendOp op) {
    if (!expect(op.getQuery(), "query", {"float"}, {"[B, S, H, D]"}) ||
        !expect(op.getKey(), "key", {"float"}, {"[B, N, G, D]", "[B, N, D]"}))
      return;
    const Operand query(op.getQuery(), "query"), key(op.getKey(), "key");
    const bool latent = key.shape.size() == 3;
    if (!expect(op.getValue(), "value", {"float"}, {latent ? "[B, N, Dv]" : "[B, N, G, Dv]"}) ||
        (op.getSinks() && !expect(op.getSinks(), "sinks", {"float", "f32"}, {"[H]"})))
      return;
    const Operand value(op.getValue(), "value");

    checkRows(query);
    checkExtent(key.shape[1], "the length of " + key.name);
    match("the batch size", key, 0, query, 0);
    match("the batch size", value, 0, query, 0);
    match("the length", value, 1, key, 1);
    if (!latent) {
      checkHeadAxis(key, 2, query);
      match("the heads", value, 2, key, 2);
      builder.compile(value.shape[2]);
    }
    checkHeadSize(query.shape[3], "the head size of " + query.name);
    match("the head size", key, key.shape.size() - 1, query, 3);
    builder.compile(key.shape.back());
    checkHeadSize(value.shape.back(), "the head size of " + value.name);
    if (std::optional<Expr> used = op.getValueDim()) {
      builder.checkInteger(*used, "value_dim");
      builder.requireBetween(*used, "value_dim", 1, value.shape.back());
      builder.compile(*used);
    }
    if (op.getSinks()) {
      const Operand sinks(op.getSinks(), "sinks");
      match("the heads", sinks, 0, query, 2);
    }
    if (std::optional<Expr> scale = op.getScale()) {
      builder.checkNumber(*scale, "the scale");
      builder.requireFinite(*scale, "the scale");
    }
    if (std::optional<Expr> bucket = scaleBucket(op))
      builder.addBucket(*bucket);
    for (Value tensor :
         std::array<Value, 4>{op.getQuery(), op.getKey(), op.getValue(), op.getOut()})
      builder.preferVectorised(tensor);

    if (!op.getPattern())
      return;
    Problem problem{query, key};
    fit(op.getPattern(), problem);
    if (problem.hasList && problem.hasUnion)
      builder.requireBetween(problem.listSlots + key.shape[1] * limits::rangesBesideLists,
                             "the slots of a union with lists", 0,
                             std::numeric_limits<int32_t>::max());
  }

  void check(MergeOp op) {
    for (auto [out, lse] : llvm::zip(op.getOuts(), op.getLses()))
      if (!expect(out, "a part's output", {"float"}, {"[B, S, H, Dv]"}) ||
          !expect(lse, "a part's log-sum-exp", {"f32"}, {"[B, S, H]"}))
        return;
    const Operand first(op.getOuts().front(), "first part");
    checkRows(first);
    checkHeadSize(first.shape[3], "the head size of " + first.name);
    for (Value tensor : op.getOperands()) {
      const Operand part(tensor, "part");
      match("the batch size", part, 0, first, 0);
      match("the length", part, 1, first, 1);
      match("the heads", part, 2, first, 2);
      builder.compile(part.shape[2]);
      if (part.shape.size() == 4) {
        match("the head size", part, 3, first, 3);
        builder.compile(part.shape[3]);
      }
    }
  }

  //===--- Patterns, alone ---===//

  void check(WindowOp op) {
    builder.checkInteger(op.getSize(), "the window");
    builder.require(less(0, op.getSize()),
                    "the window (" + op.getSize().str() + ") must be at least 1");
  }

  void check(PrefixOp op) {
    if (op.getLengths())
      expect(op.getLengths(), "lengths", {"i32"}, {"[B]"});
    else
      builder.checkInteger(*op.getLength(), "the prefix");
  }

  void check(DocumentsOp op) { expect(op.getIds(), "ids", {"i32"}, {"[B, N]"}); }

  void check(BlocksOp op) {
    expect(op.getTable(), "table", {"bool"}, {"[B, H, nq, nk]", "[B, nq, nk]"});
    for (const Expr &size : {op.getBlockQ(), op.getBlockK()}) {
      builder.checkInteger(size, "the block size");
      checkExtent(size, "the block size", 1);
      builder.compile(size);
    }
  }

  void check(IndicesOp op) {
    if (!expect(op.getList(), "list", {"i32"}, {"[B, S, K]", "[B, S, X, K]"}))
      return;
    const Operand list(op.getList(), "list");
    checkExtent(list.shape.back(), "the width of " + list.name);
    if (!op.getCounts() || !expect(op.getCounts(), "counts", {"i32"},
                                   {list.shape.size() == 3 ? "[B, S]" : "[B, S, X]"}))
      return;
    const Operand counts(op.getCounts(), "counts");
    for (size_t axis = 0; axis < counts.shape.size(); ++axis)
      match("axis " + std::to_string(axis), counts, axis, list, axis);
    builder.hint(op.getCounts(), Content::Counts, list.shape.back());
  }

  void check(ListedOp op) {
    if (!op->getParentOfType<ProgramOp>().getSpecializedAttr())
      builder.error("needs a specialised program");
  }

  //===--- Patterns, against the attend that uses them ---===//

  void fit(Value pattern, Problem &problem) {
    TypeSwitch<Operation *>(pattern.getDefiningOp())
        .Case<PrefixOp, DocumentsOp, BlocksOp, IndicesOp>([&](auto op) { fitLeaf(op, problem); })
        .Case<UnionOp, IntersectOp>([&](Operation *op) {
          problem.hasUnion |= isa<UnionOp>(op);
          for (Value part : op->getOperands())
            fit(part, problem);
        });
  }

  void fitLeaf(PrefixOp op, Problem &problem) {
    if (!op.getLengths())
      return;
    match("the batch size", Operand(op.getLengths(), "lengths"), 0, problem.query, 0);
    builder.hint(op.getLengths(), Content::PrefixLengths, problem.key.shape[1]);
  }

  void fitLeaf(DocumentsOp op, Problem &problem) {
    const Operand ids(op.getIds(), "ids");
    match("the batch size", ids, 0, problem.query, 0);
    match("the length", ids, 1, problem.key, 1);
    builder.hint(op.getIds(), Content::DocumentIds);
  }

  void fitLeaf(BlocksOp op, Problem &problem) {
    const Operand table(op.getTable(), "table");
    const size_t rank = table.shape.size();
    match("the batch size", table, 0, problem.query, 0);
    if (rank == 4)
      checkHeadAxis(table, 1, problem.query);
    builder.requireEqual(table.shape[rank - 2], "the rows of " + table.name,
                         ceilDiv(problem.query.shape[1], op.getBlockQ()), "the blocks of queries");
    builder.requireEqual(table.shape[rank - 1], "the columns of " + table.name,
                         ceilDiv(problem.key.shape[1], op.getBlockK()), "the blocks of keys");
    builder.hint(op.getTable(), Content::Blocks);
  }

  void fitLeaf(IndicesOp op, Problem &problem) {
    const Operand list(op.getList(), "list");
    match("the batch size", list, 0, problem.query, 0);
    match("the length", list, 1, problem.query, 1);
    if (list.shape.size() == 4)
      checkHeadAxis(list, 2, problem.query);
    builder.hint(op.getList(), Content::Indices, problem.key.shape[1]);
    problem.hasList = true;
    problem.listSlots = problem.listSlots + list.shape.back();
  }

  //===--- Scalars ---===//

  void checkIndexCount(const Operand &tensor, size_t expected, size_t actual) {
    if (actual != expected)
      builder.error("needs " + std::to_string(expected) + " indices for " + tensor.name +
                    ", but has " + std::to_string(actual));
  }

  void check(ReadOp op) {
    const Operand tensor(op.getTensor(), "tensor");
    checkIndexCount(tensor, tensor.shape.size(), op.getIndices().size());
    const StringRef element = declaredType(op.getTensor());
    const std::string expected = element == "bool" ? "i1" : element == "i32" ? "i32" : "f32";
    const std::string actual = op.getType().isF32()         ? "f32"
                               : op.getType().isInteger(32) ? "i32"
                                                            : "i1";
    if (actual != expected)
      builder.error("must give " + expected + " for " + tensor.name + ", which holds " +
                    element.str() + ", but gives " + actual);
    for (auto [axis, size] : llvm::enumerate(tensor.shape))
      builder.requireBetween(size, "axis " + std::to_string(axis) + " of " + tensor.name, 0,
                             std::numeric_limits<int32_t>::max());
  }

  void check(ContainsOp op) {
    if (!expect(op.getList(), "list", {"i32"}, {"[B, S, K]", "[B, S, X, K]"}))
      return;
    const Operand list(op.getList(), "list");
    checkIndexCount(list, list.shape.size() - 1, op.getIndices().size());
  }

  void check(ValueOp op) {
    const Expr expr = op.getValueExpr();
    if (op.getType().isF32()) {
      builder.checkNumber(expr, "the f32 value");
      builder.requireFinite(expr, "the f32 value");
      return;
    }
    builder.checkInteger(expr, "the i32 value");
    builder.requireBetween(expr, "the i32 value", std::numeric_limits<int32_t>::min(),
                           std::numeric_limits<int32_t>::max());
  }
};

} // namespace

LogicalResult verifyShapes(ProgramOp program) { return success(ShapeRules(program).builder.ok()); }

Signature signatureOf(ProgramOp program) { return ShapeRules(program).builder.finish(); }

} // namespace sparse_attn::ir
