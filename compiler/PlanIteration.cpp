#include "compiler/Passes.h"
#include "compiler/PatternEmitter.h"
#include "dialect/SparseAttn/Shapes.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <numeric>

using namespace mlir;

namespace sparse_attn {

#define GEN_PASS_DEF_PLANITERATIONPASS
#include "compiler/Passes.h.inc"

namespace {

using Kind = Term::Kind;
using Predicate = arith::CmpIPredicate;

bool hasList(const Term &term) {
  return llvm::any_of(term.leaves(), [](const Term &leaf) { return leaf.kind == Kind::List; });
}

Value planRanged(ir::AttendOp attend, const Term &pattern, OpBuilder &builder) {
  auto ranged = ir::RangedOp::create(builder, attend.getLoc());
  PatternEmitter bounds(attend, ranged.getBounds(), /*hasHead=*/false, /*further=*/0);
  const PatternEmitter::Range range = bounds.hull(pattern);
  bounds.yield({range.lo, range.hi});

  std::vector<Term> rest = pattern.conjuncts();
  llvm::erase_if(rest, std::mem_fn(&Term::isRange));
  if (!rest.empty()) {
    PatternEmitter leftover(attend, ranged.getLeftover(), /*hasHead=*/true, /*further=*/1);
    leftover.yield(leftover.holds(Term::allOf(rest), leftover.further(0)));
  }
  return ranged;
}

/// Lays a pattern with lists out as slots: first the ranges that cover its list-free part, then
/// each list. For `union(indices, window)` with a window of 3, at position 9:
///
///     slot   0  1  2 | 3  4  5  6
///     key    7  8  9 | 2  8  2 -1
///     kept   y  y  y | y  n  y  -      8 counts once, in the window; 2 counts twice
///
/// A slot keeps its key if that key is in the pattern and no earlier segment has it.
class ListPlanner {
public:
  ListPlanner(ir::AttendOp attend, const Term &whole) : attend(attend) {
    queryHeads = *ir::tensorInfo(attend.getQuery()).shape[2].constantInteger();
    sharingHeads = queryHeads;
    for (const Term &leaf : whole.leaves()) {
      if (leaf.kind != Kind::List)
        continue;
      auto list = cast<ir::IndicesOp>(leaf.op);
      sharingHeads = std::gcd(sharingHeads, groupSize(list.getList(), /*axis=*/2));
      listOps.push_back(list);
      if (indexOf(list) == lists.size())
        lists.push_back(list);
    }

    // A list-free conjunct only removes keys, so it can wait for the leftover without taking the
    // rest of the pattern along.
    std::vector<Term> early, late;
    for (const Term &conjunct : whole.conjuncts())
      (isShared(conjunct) || hasList(conjunct) ? early : late).push_back(conjunct);
    pattern = Term::allOf(early);
    perHead = Term::allOf(late);
    listFree = pattern.assuming([](ir::IndicesOp) { return false; });
    ranges = listFree.split();
    while (listSegments < lists.size() && givenFirstList(listSegments).kind != Kind::Never)
      ++listSegments;
  }

  Value plan(OpBuilder &builder) {
    if (llvm::any_of(ranges, [](const Term &term) { return !term.isRange() && !term.isShort(); }))
      emitRemark(attend.getLoc(),
                 "a union with a list has a part that is no plain range, so every query tests a "
                 "long run of keys one by one; intersect that part with a window or a prefix");

    auto listed = ir::ListedOp::create(builder, attend.getLoc(), sharingHeads);
    PatternEmitter count(attend, listed.getCount(), /*hasHead=*/true, /*further=*/0);
    count.yield(layOut(count).starts.back());

    const bool shared = isShared(pattern);
    PatternEmitter key(attend, listed.getKey(), /*hasHead=*/true, /*further=*/1);
    const Layout layout = layOut(key);
    Value found = keyAt(key, layout, key.further(0));
    if (shared) {
      const Value kept = keeps(key, layout, key.further(0), found);
      found = key.make<arith::SelectOp>(kept, found, key.integer(-1));
    }
    key.yield(found);

    if (!shared || perHead.kind != Kind::Always) {
      PatternEmitter leftover(attend, listed.getLeftover(), /*hasHead=*/true, /*further=*/2);
      const Value slot = leftover.further(0), held = leftover.further(1);
      Value kept = leftover.holds(perHead, held);
      if (!shared)
        kept = leftover.both(kept, keeps(leftover, layOut(leftover), slot, held));
      leftover.yield(kept);
    }
    return listed;
  }

private:
  struct Layout {
    SmallVector<PatternEmitter::Range> hulls;
    /// The first slot of each segment, and then the number of slots.
    SmallVector<Value> starts;
  };

  /// How many consecutive heads share an entry of a tensor whose head axis may be absent.
  int64_t groupSize(Value tensor, size_t axis) const {
    const std::vector<Expr> shape = ir::tensorInfo(tensor).shape;
    return shape.size() == 4 ? queryHeads / *shape[axis].constantInteger() : queryHeads;
  }

  /// Whether the term is the same for all heads that share the lists.
  bool isShared(const Term &term) const {
    return sharingHeads == 1 || llvm::all_of(term.leaves(), [&](const Term &leaf) {
             if (leaf.kind == Kind::Mask)
               return cast<ir::MaskOp>(leaf.op).getPredicate().getArgument(1).use_empty();
             return leaf.kind != Kind::Blocks ||
                    groupSize(cast<ir::BlocksOp>(leaf.op).getTable(), 1) % sharingHeads == 0;
           });
  }

  /// Ops with equal operands are one list.
  size_t indexOf(ir::IndicesOp list) const {
    return llvm::find_if(lists,
                         [&](ir::IndicesOp other) {
                           return llvm::equal(other->getOperands(), list->getOperands());
                         }) -
           lists.begin();
  }

  /// The pattern, for a key that list `first` holds and no earlier one does.
  Term givenFirstList(size_t first) const {
    return pattern.assuming([&](ir::IndicesOp list) {
      return indexOf(list) > first ? std::nullopt : std::optional(indexOf(list) == first);
    });
  }

  Layout layOut(PatternEmitter &code) const {
    Layout layout{{}, {code.integer(0)}};
    auto append = [&](Value length) {
      layout.starts.push_back(code.make<arith::AddIOp>(layout.starts.back(), length));
    };
    for (const Term &range : ranges) {
      const PatternEmitter::Range hull = layout.hulls.emplace_back(code.hull(range));
      const Value length = code.make<arith::SubIOp>(hull.hi, hull.lo);
      append(code.make<arith::MaxSIOp>(length, code.integer(0)));
    }
    for (size_t list = 0; list < listSegments; ++list)
      append(code.listLength(lists[list]));
    return layout;
  }

  /// What `ofSegment` gives for the segment that holds `slot`, or for the last one past the end.
  static Value choose(PatternEmitter &code, const Layout &layout, Value slot,
                      function_ref<Value(size_t)> ofSegment) {
    Value result = ofSegment(0);
    for (size_t segment = 1; segment + 1 < layout.starts.size(); ++segment) {
      const Value reached = code.compare(Predicate::sge, slot, layout.starts[segment]);
      result = code.make<arith::SelectOp>(reached, ofSegment(segment), result);
    }
    return result;
  }

  /// The last segment is a list, which makes the slots past the end empty.
  Value keyAt(PatternEmitter &code, const Layout &layout, Value slot) const {
    return choose(code, layout, slot, [&](size_t segment) {
      const Value offset = code.make<arith::SubIOp>(slot, layout.starts[segment]);
      return segment < ranges.size() ? code.make<arith::AddIOp>(offset, layout.hulls[segment].lo)
                                     : code.listEntry(lists[segment - ranges.size()], offset);
    });
  }

  Value keeps(PatternEmitter &code, const Layout &layout, Value slot, Value key) const {
    const ArrayRef<Value> listStarts = ArrayRef(layout.starts).drop_front(ranges.size());
    for (ir::IndicesOp list : listOps) {
      // Only the slots of other lists ask about this one.
      Value needed = code.compare(Predicate::sge, slot, listStarts.front());
      if (const size_t own = indexOf(list); own < listSegments)
        needed = code.both(needed,
                           code.negate(code.within(slot, {listStarts[own], listStarts[own + 1]})));
      code.scanWhere(list, needed, key);
    }

    return choose(code, layout, slot, [&](size_t segment) {
      if (segment < ranges.size()) {
        Value kept = ranges[segment].isRange() ? code.truth(true) : code.holds(listFree, key);
        for (size_t earlier = 0; earlier < segment; ++earlier)
          kept = code.both(kept, code.negate(code.within(key, layout.hulls[earlier])));
        return kept;
      }
      const size_t list = segment - ranges.size();
      std::vector<Term> taken{listFree};
      for (size_t earlier = 0; earlier < list; ++earlier)
        taken.push_back({Kind::List, ir::IndicesOp(lists[earlier])});
      const Value member = code.holds(givenFirstList(list), key);
      return code.both(member, code.negate(code.holds(Term::anyOf(taken), key)));
    });
  }

  ir::AttendOp attend;
  int64_t queryHeads = 0;
  int64_t sharingHeads = 0;
  /// The whole is `pattern and perHead`.
  Term pattern, perHead;
  /// `pattern` with empty lists, and the pieces of that.
  Term listFree;
  std::vector<Term> ranges;
  SmallVector<ir::IndicesOp> listOps;
  /// The distinct lists, from left to right.
  SmallVector<ir::IndicesOp> lists;
  /// How many of them get slots. In `intersect(a, b)`, b adds no key and gets none.
  size_t listSegments = 0;
};

LogicalResult planProgram(ir::ProgramOp program) {
  if (!program.getSpecializedAttr())
    return program.emitError("planning needs a specialised program: run sparse-attn-specialize");
  IRRewriter rewriter(program.getContext());
  for (auto attend : program.getOps<ir::AttendOp>()) {
    const Value given = attend.getPattern();
    if (given && isa<ir::RangedOp, ir::ListedOp>(given.getDefiningOp()))
      continue;
    const Term pattern = Term::of(given);
    rewriter.setInsertionPoint(attend);
    attend.getPatternMutable().assign(hasList(pattern) ? ListPlanner(attend, pattern).plan(rewriter)
                                                       : planRanged(attend, pattern, rewriter));
  }

  // Folding alone: it drops the old patterns, and makes no op that a region may not hold.
  for (bool changed = true; changed;) {
    (void)applyPatternsGreedily(program, FrozenRewritePatternSet());
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, program, &changed);
  }
  return success();
}

struct PlanIteration : impl::PlanIterationPassBase<PlanIteration> {
  void runOnOperation() override {
    getOperation()->walk([&](ir::ProgramOp program) {
      if (failed(planProgram(program)))
        signalPassFailure();
    });
  }
};

} // namespace
} // namespace sparse_attn
