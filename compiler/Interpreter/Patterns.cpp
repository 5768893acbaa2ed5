#include "compiler/Interpreter/Patterns.h"

#include "compiler/Interpreter/ScalarRegion.h"
#include "dialect/SparseAttn/Limits.h"
#include "dialect/SparseAttn/Shapes.h"

#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

namespace sparse_attn::interpreter {

namespace {

/// The pools whose last token is among `tokens`.
KeySet poolsOf(const KeySet &tokens, int64_t stride) {
  KeySet pools;
  for (auto [begin, end] : tokens)
    pools.append(std::max<int64_t>(begin, 0) / stride, end / stride);
  return pools;
}

} // namespace

Pattern::Sizes Pattern::sizesOf(ir::AttentionOp op, mlir::Value key,
                                const Environment &environment) {
  std::vector<int64_t> query = environment.shapeOf(op.getQuery());
  return {query[0],
          query[1],
          environment.shapeOf(key)[1],
          query[2],
          environment.integer(ir::tensorInfo(key).stride),
          environment.integer(ir::tokensOf(op))};
}

Pattern::Sizes Pattern::sizesOf(const SelectionLayout &layout) {
  return {layout.batches, layout.queries, layout.entries,
          layout.groups,  layout.stride,  layout.tokens};
}

Pattern::Pattern(mlir::Value pattern, const Sizes &sizes, RowProgram &rows)
    : rows(rows), environment(rows.environment()), extent(sizes), sharing(sizes.heads) {
  if (pattern)
    filter = make(pattern);
}

KeySet Pattern::keySetOf(const Query &query, KeyRange within) const {
  KeySet all(within.begin, std::min(within.end, extent.keys));
  // The bound keeps a mask to the keys that the rest allows, wherever it stands in the pattern.
  return filter ? filter(query, filter(query, all, Reading::UpperBound), Reading::Exact) : all;
}

std::vector<Pattern::CountedKeys> Pattern::keysOf(const Query &query, KeyRange within) const {
  KeySet kept = keySetOf(query, within);
  std::vector<CountedKeys> counted;
  KeySet once = lists.empty() ? kept : filter(query, kept, Reading::WithoutLists);
  for (KeyRange range : once)
    counted.push_back({range, 1});

  KeySet listed = kept - once;
  for (const List &list : lists) {
    std::vector<int64_t> entries = list(query, listed);
    KeySet held;
    for (KeyRange range : listed) {
      for (int64_t key = range.begin; key < range.end; ++key) {
        if (int64_t repeats = std::ssize(std::ranges::equal_range(entries, key))) {
          counted.push_back({{key, key + 1}, repeats});
          held.append(key, key + 1);
        }
      }
    }
    listed = listed - held;
  }
  return counted;
}

int64_t Pattern::splitHeads(int64_t groups) {
  int64_t size = extent.heads / groups;
  sharing = std::gcd(sharing, size);
  return size;
}

Pattern::Filter Pattern::make(mlir::Value pattern) {
  return llvm::TypeSwitch<mlir::Operation *, Filter>(pattern.getDefiningOp())
      .Case<ir::CausalOp, ir::WindowOp, ir::PrefixOp, ir::DocumentsOp, ir::MaskOp, ir::BlocksOp,
            ir::IndicesOp, ir::TailOp, ir::UnionOp, ir::IntersectOp>(
          [&](auto op) { return make(op); })
      .Case<ir::TopKOp, ir::TopPOp>([&](auto) { return makeChosen(pattern, /*expanded=*/false); })
      .Case([&](ir::ExpandOp op) { return makeChosen(op.getSelection(), /*expanded=*/true); })
      .Default([](mlir::Operation *op) -> Filter { cannotInterpret(op); });
}

std::vector<Pattern::Filter> Pattern::makeAll(mlir::ValueRange patterns) {
  std::vector<Filter> filters;
  for (mlir::Value pattern : patterns)
    filters.push_back(make(pattern));
  return filters;
}

Pattern::Filter Pattern::make(ir::CausalOp op) {
  int64_t lag = std::min(environment.integer(op.getLag().value_or(0)), ir::limits::extent);
  return [lag, stride = extent.stride](const Query &query, const KeySet &keys, Reading) {
    return keys & poolsOf({0, query.position + 1 - lag}, stride);
  };
}

Pattern::Filter Pattern::make(ir::WindowOp op) {
  int64_t size = std::min(environment.integer(op.getSize()), ir::limits::extent);
  return [size, stride = extent.stride](const Query &query, const KeySet &keys, Reading) {
    return keys & poolsOf({query.position + 1 - size, query.position + 1}, stride);
  };
}

Pattern::Filter Pattern::make(ir::PrefixOp op) {
  const Tensor *lengths = op.getLengths() ? &environment.whole(op.getLengths()) : nullptr;
  int64_t length = lengths ? 0 : environment.integer(op.getLengthAttr().getValue());
  return
      [lengths, length, stride = extent.stride](const Query &query, const KeySet &keys, Reading) {
        return keys & poolsOf({0, lengths ? int64_t(lengths->at({query.batch})) : length}, stride);
      };
}

Pattern::Filter Pattern::make(ir::DocumentsOp op) {
  const Tensor &ids = environment.whole(op.getIds());
  auto documents = std::make_shared<std::map<std::pair<int64_t, double>, KeySet>>();
  for (int64_t batch = 0; batch < extent.batches; ++batch)
    for (int64_t key = 0; key < extent.tokens; ++key)
      (*documents)[{batch, ids.at({batch, key})}].append(key, key + 1);
  return
      [&ids, documents, stride = extent.stride](const Query &query, const KeySet &keys, Reading) {
        if (query.position < 0)
          return KeySet();
        return keys &
               poolsOf(documents->at({query.batch, ids.at({query.batch, query.position})}), stride);
      };
}

Pattern::Filter Pattern::make(ir::MaskOp op) {
  auto predicate = std::make_shared<const ScalarRegion>(op.getPredicate(), environment);
  if (predicate->usesHead())
    splitHeads(extent.heads);
  return
      [predicate, stride = extent.stride](const Query &query, const KeySet &keys, Reading reading) {
        return reading == Reading::UpperBound ? keys : predicate->filterKeys(query, keys, stride);
      };
}

Pattern::Filter Pattern::make(ir::BlocksOp op) {
  const Tensor &table = environment.whole(op.getTable());
  int64_t groupSize = splitHeads(table.rank() == 4 ? table.size(1) : 1);
  int64_t height = environment.integer(op.getBlockQ());
  int64_t width = environment.integer(op.getBlockK());
  return
      [=, &table, stride = extent.stride](const Query &query, const KeySet &keys, Reading reading) {
        if (reading == Reading::UpperBound)
          return keys;
        int64_t row = query.index / height;
        KeySet kept;
        for (KeyRange range : keys)
          for (int64_t column = range.begin * stride / width; column * width < range.end * stride;
               ++column)
            if ((table.rank() == 4 ? table.at({query.batch, query.head / groupSize, row, column})
                                   : table.at({query.batch, row, column})) != 0)
              kept.append(std::max(range.begin, column * width / stride),
                          std::min(range.end, (column + 1) * width / stride));
        return kept;
      };
}

Pattern::Filter Pattern::make(ir::IndicesOp op) {
  const Tensor &slots = environment.whole(op.getList());
  const Tensor *counts = op.getCounts() ? &environment.whole(op.getCounts()) : nullptr;
  int64_t groupSize = splitHeads(slots.rank() == 4 ? slots.size(2) : 1);
  List list = [&slots, counts, groupSize](const Query &query, const KeySet &keys) {
    if (keys.begin() == keys.end())
      return std::vector<int64_t>();
    std::array axes{query.batch, query.index, query.head / groupSize};
    Index index = Index(axes).first(slots.rank() - 1);
    int64_t width = slots.size(slots.rank() - 1);
    std::vector<double> line(counts ? std::clamp<int64_t>(int64_t(counts->at(index)), 0, width)
                                    : width);
    slots.readLine(index, line);
    std::vector<int64_t> entries(line.begin(), line.end());
    const KeyRange hull{keys.begin()->begin, std::prev(keys.end())->end};
    std::erase_if(entries, [&](int64_t key) { return key < hull.begin || key >= hull.end; });
    std::ranges::sort(entries);
    return entries;
  };
  lists.push_back(list);
  return [list](const Query &query, const KeySet &keys, Reading reading) {
    KeySet named;
    if (reading != Reading::WithoutLists)
      for (int64_t key : list(query, keys))
        named.append(key, key + 1);
    return keys & named;
  };
}

Pattern::Filter Pattern::make(ir::TailOp op) {
  return [size = environment.integer(op.getSize()), own = op.getOwn(),
          stride = extent.stride](const Query &query, const KeySet &keys, Reading) {
    return keys & poolsOf(tailAt(query.position, size, own), stride);
  };
}

Pattern::Filter Pattern::makeChosen(mlir::Value selection, bool expanded) {
  SelectionLayout layout(ir::asSelection(selection.getDefiningOp()).value(), environment);
  return [layout, slot = rows.slotOf(selection), groupSize = splitHeads(layout.groups),
          run = expanded ? layout.stride : 1](const Query &query, const KeySet &keys, Reading) {
    return keys & layout.keysOf((*query.values)[slot], query.head / groupSize, run);
  };
}

Pattern::Filter Pattern::make(ir::UnionOp op) {
  return [parts = makeAll(op.getParts())](const Query &query, const KeySet &keys, Reading reading) {
    KeySet kept;
    for (const Filter &part : parts)
      kept = kept | part(query, keys, reading);
    return kept;
  };
}

Pattern::Filter Pattern::make(ir::IntersectOp op) {
  return [parts = makeAll(op.getParts())](const Query &query, const KeySet &keys, Reading reading) {
    KeySet kept = keys;
    for (const Filter &part : parts)
      kept = part(query, kept, reading);
    return kept;
  };
}

} // namespace sparse_attn::interpreter
