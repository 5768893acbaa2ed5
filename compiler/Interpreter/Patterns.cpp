#include "compiler/Interpreter/Patterns.h"

#include "compiler/Interpreter/ScalarRegion.h"
#include "dialect/SparseAttn/Limits.h"

#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

namespace sparse_attn::interpreter {

Selection::Selection(ir::AttendOp op, Environment &environment) : environment(environment) {
  std::vector<int64_t> query = environment.shapeOf(op.getQuery());
  attendSizes = {query[0], query[1], environment.shapeOf(op.getKey())[1], query[2]};
  sharing = attendSizes.heads;
  if (op.getPattern())
    filter = make(op.getPattern());
}

std::vector<Selection::CountedKeys> Selection::keysOf(const Query &query) const {
  KeySet kept(0, attendSizes.keys);
  // The bound keeps a mask to the keys that the rest allows, wherever it stands in the pattern.
  if (filter)
    kept = filter(query, filter(query, kept, Reading::UpperBound), Reading::Exact);

  std::vector<CountedKeys> counted;
  KeySet once = lists.empty() ? kept : filter(query, kept, Reading::WithoutLists);
  for (KeyRange range : once)
    counted.push_back({range, 1});

  KeySet listed = kept - once;
  for (const List &list : lists) {
    std::vector<int64_t> entries = list(query);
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

int64_t Selection::splitHeads(int64_t groups) {
  int64_t size = attendSizes.heads / groups;
  sharing = std::gcd(sharing, size);
  return size;
}

Selection::Filter Selection::make(mlir::Value pattern) {
  return llvm::TypeSwitch<mlir::Operation *, Filter>(pattern.getDefiningOp())
      .Case<ir::CausalOp, ir::WindowOp, ir::PrefixOp, ir::DocumentsOp, ir::MaskOp, ir::BlocksOp,
            ir::IndicesOp, ir::UnionOp, ir::IntersectOp>([&](auto op) { return make(op); })
      .Default([](mlir::Operation *op) -> Filter { cannotInterpret(op); });
}

std::vector<Selection::Filter> Selection::makeAll(mlir::ValueRange patterns) {
  std::vector<Filter> filters;
  for (mlir::Value pattern : patterns)
    filters.push_back(make(pattern));
  return filters;
}

Selection::Filter Selection::make(ir::CausalOp) {
  return [](const Query &query, const KeySet &keys, Reading) {
    return keys & KeySet(0, query.position + 1);
  };
}

Selection::Filter Selection::make(ir::WindowOp op) {
  int64_t size = std::min(environment.integer(op.getSize()), ir::limits::extent);
  return [size](const Query &query, const KeySet &keys, Reading) {
    return keys & KeySet(query.position + 1 - size, query.position + 1);
  };
}

Selection::Filter Selection::make(ir::PrefixOp op) {
  const Tensor *lengths = op.getLengths() ? &environment.whole(op.getLengths()) : nullptr;
  int64_t length = lengths ? 0 : environment.integer(op.getLengthAttr().getValue());
  return [lengths, length](const Query &query, const KeySet &keys, Reading) {
    return keys & KeySet(0, lengths ? int64_t(lengths->at({query.batch})) : length);
  };
}

Selection::Filter Selection::make(ir::DocumentsOp op) {
  const Tensor &ids = environment.whole(op.getIds());
  auto documents = std::make_shared<std::map<std::pair<int64_t, double>, KeySet>>();
  for (int64_t batch = 0; batch < attendSizes.batches; ++batch)
    for (int64_t key = 0; key < attendSizes.keys; ++key)
      (*documents)[{batch, ids.at({batch, key})}].append(key, key + 1);
  return [&ids, documents](const Query &query, const KeySet &keys, Reading) {
    if (query.position < 0)
      return KeySet();
    return keys & documents->at({query.batch, ids.at({query.batch, query.position})});
  };
}

Selection::Filter Selection::make(ir::MaskOp op) {
  auto predicate = std::make_shared<const ScalarRegion>(op.getPredicate(), environment);
  if (predicate->usesHead())
    splitHeads(attendSizes.heads);
  return [predicate](const Query &query, const KeySet &keys, Reading reading) {
    return reading == Reading::UpperBound ? keys : predicate->filterKeys(query, keys);
  };
}

Selection::Filter Selection::make(ir::BlocksOp op) {
  const Tensor &table = environment.whole(op.getTable());
  int64_t groupSize = splitHeads(table.rank() == 4 ? table.size(1) : 1);
  int64_t height = environment.integer(op.getBlockQ());
  int64_t width = environment.integer(op.getBlockK());
  return [=, &table](const Query &query, const KeySet &keys, Reading reading) {
    if (reading == Reading::UpperBound)
      return keys;
    int64_t row = query.index / height;
    KeySet kept;
    for (KeyRange range : keys)
      for (int64_t column = range.begin / width; column * width < range.end; ++column)
        if ((table.rank() == 4 ? table.at({query.batch, query.head / groupSize, row, column})
                               : table.at({query.batch, row, column})) != 0)
          kept.append(std::max(range.begin, column * width),
                      std::min(range.end, (column + 1) * width));
    return kept;
  };
}

Selection::Filter Selection::make(ir::IndicesOp op) {
  const Tensor &slots = environment.whole(op.getList());
  const Tensor *counts = op.getCounts() ? &environment.whole(op.getCounts()) : nullptr;
  int64_t groupSize = splitHeads(slots.rank() == 4 ? slots.size(2) : 1);
  List list = [&slots, counts, groupSize, keys = attendSizes.keys](const Query &query) {
    std::array axes{query.batch, query.index, query.head / groupSize};
    Index index = Index(axes).first(slots.rank() - 1);
    int64_t width = slots.size(slots.rank() - 1);
    std::vector<double> line(counts ? std::clamp<int64_t>(int64_t(counts->at(index)), 0, width)
                                    : width);
    slots.readLine(index, line);
    std::vector<int64_t> entries(line.begin(), line.end());
    std::erase_if(entries, [&](int64_t key) { return key < 0 || key >= keys; });
    std::ranges::sort(entries);
    return entries;
  };
  lists.push_back(list);
  return [list](const Query &query, const KeySet &keys, Reading reading) {
    KeySet named;
    if (reading != Reading::WithoutLists)
      for (int64_t key : list(query))
        named.append(key, key + 1);
    return keys & named;
  };
}

Selection::Filter Selection::make(ir::UnionOp op) {
  return [parts = makeAll(op.getParts())](const Query &query, const KeySet &keys, Reading reading) {
    KeySet kept;
    for (const Filter &part : parts)
      kept = kept | part(query, keys, reading);
    return kept;
  };
}

Selection::Filter Selection::make(ir::IntersectOp op) {
  return [parts = makeAll(op.getParts())](const Query &query, const KeySet &keys, Reading reading) {
    KeySet kept = keys;
    for (const Filter &part : parts)
      kept = part(query, kept, reading);
    return kept;
  };
}

} // namespace sparse_attn::interpreter
