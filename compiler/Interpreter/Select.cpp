#include "compiler/Interpreter/Select.h"

#include "compiler/Interpreter/Patterns.h"
#include "compiler/Interpreter/Ranking.h"
#include "dialect/SparseAttn/Shapes.h"

#include <fmt/format.h>

namespace sparse_attn::interpreter {
namespace {

/// `top_k` and `top_p`. In a check, a list among the results under test replaces the own choice.
class Select {
public:
  Select(const ir::Selection &selection, RowProgram &rows);
  void operator()(Row row, RowValues &values) const;

private:
  /// An output that lists this selection.
  struct Returned {
    size_t number;
    Tensor indices;
    /// Tokens for each entry.
    int64_t run;
    ir::TailKind tail;
  };

  void findReturned(mlir::Operation *op, Environment &environment);
  Ranking rank(const Query &query, const RowValues &values) const;
  std::vector<int64_t> readReturned(const Query &query) const;
  /// Replaces `entries` by those returned.
  void adopt(const Query &query, const Ranking &ranking, std::vector<int64_t> &entries) const;

  SelectionLayout layout;
  Pattern among;
  std::optional<Pattern> forced;
  std::optional<double> mass;
  Slot scores, result;
  Audit *audit;
  std::optional<Returned> returned;
};

Select::Select(const ir::Selection &selection, RowProgram &rows)
    : layout(selection, rows.environment()), among(selection.among, Pattern::sizesOf(layout), rows),
      scores(rows.slotOf(selection.scores)), result(rows.slotOf(selection.op->getResult(0))),
      audit(rows.environment().audit()) {
  if (selection.forced)
    forced.emplace(selection.forced, Pattern::sizesOf(layout), rows);
  if (selection.p)
    mass = rows.environment().real(*selection.p);
  if (audit)
    findReturned(selection.op, rows.environment());
}

void Select::findReturned(mlir::Operation *op, Environment &environment) {
  for (auto [number, output] : llvm::enumerate(environment.program().returnOp().getOutputs())) {
    auto list = output.getDefiningOp<ir::ListOp>();
    if (!list || output != list.getIndices() || returned)
      continue;
    if (ir::ListedSelection listed = ir::matchList(list).value(); listed.selection.op == op)
      returned = {number, Tensor(audit->results[number]), listed.expanded ? layout.stride : 1,
                  listed.tailKind()};
  }
}

void Select::operator()(Row row, RowValues &values) const {
  llvm::fill(values[result], -1);
  for (int64_t group = 0; group < layout.groups; ++group) {
    Query query = among.queryAt(row, group, values);
    Ranking ranking = rank(query, values);
    std::vector<int64_t> entries = ranking.choose();
    if (returned) {
      adopt(query, ranking, entries);
    } else if (audit && ranking.isOpen(entries)) {
      std::scoped_lock lock(audit->mutex);
      audit->openRows.insert(row);
    }
    llvm::copy(entries, values[result].begin() + group * layout.capacity);
  }
}

Ranking Select::rank(const Query &query, const RowValues &values) const {
  const std::vector<double> &slack = values[slackOf(scores)];
  KeySet certain = forced ? forced->keySetOf(query) : KeySet();
  auto next = certain.begin();
  Ranking ranking(layout.capacity, mass);
  for (KeyRange range : among.keySetOf(query)) {
    for (int64_t entry = range.begin; entry < range.end; ++entry) {
      while (next != certain.end() && next->end <= entry)
        ++next;
      int64_t place = query.head * layout.entries + entry;
      ranking.add(entry, values[scores][place], slack.empty() ? 0 : slack[place],
                  next != certain.end() && next->begin <= entry);
    }
  }
  return ranking;
}

/// Takes any list as a set. Its form is compared later, with the list that the set makes.
std::vector<int64_t> Select::readReturned(const Query &query) const {
  const Tensor &indices = returned->indices;
  std::array axes{query.batch, query.index, query.head};
  std::vector<double> line(indices.size(indices.rank() - 1));
  indices.readLine(Index(axes).subspan(indices.rank() == 2 ? 1 : 0, indices.rank() - 1), line);

  KeySet tail;
  if (returned->tail != ir::TailKind::None)
    tail = tailAt(query.position, layout.stride, returned->tail == ir::TailKind::Own);
  std::set<int64_t> entries;
  for (double element : line)
    if (auto token = int64_t(element); token >= 0 && (tail & KeySet(token, token + 1)).size() == 0)
      entries.insert(token / returned->run);
  return {entries.begin(), entries.end()};
}

void Select::adopt(const Query &query, const Ranking &ranking,
                   std::vector<int64_t> &entries) const {
  std::vector<int64_t> theirs = readReturned(query);
  std::string fault = ranking.findFault(theirs);
  int64_t others = llvm::count_if(
      theirs, [&](int64_t entry) { return !std::ranges::binary_search(entries, entry); });
  if (std::ssize(theirs) <= layout.capacity && (theirs.empty() || theirs.back() < layout.entries))
    entries = std::move(theirs);

  std::scoped_lock lock(audit->mutex);
  Reference::ListFindings &findings = audit->lists[returned->number];
  findings.otherEntries += others;
  if (!fault.empty())
    findings.faults[{query.batch, query.index}] =
        layout.groups > 1 ? fmt::format("in group {}, {}", query.head, fault) : fault;
}

/// Reads the list, and makes no scores.
Step makeRecalled(const ir::Selection &selection, ir::RecallOp recall, RowProgram &rows) {
  return [layout = SelectionLayout(selection, rows.environment()),
          width = rows.environment().integer(selection.k), list = rows.slotOf(recall.getList()),
          result = rows.slotOf(selection.op->getResult(0))](Row, RowValues &values) {
    llvm::fill(values[result], -1);
    for (int64_t group = 0; group < layout.groups; ++group) {
      double *chosen = values[result].data() + group * layout.capacity, last = -1;
      for (double entry : std::span(values[list]).subspan(group * width, width))
        if (entry > last && entry < double(layout.entries))
          *chosen++ = last = entry;
    }
  };
}

} // namespace

SelectionLayout::SelectionLayout(const ir::Selection &selection, const Environment &environment) {
  ir::ScoresLayout scores = ir::layoutOfScores(selection.scores);
  batches = environment.integer(scores.batch);
  queries = environment.integer(scores.queries);
  groups = environment.integer(scores.groups);
  entries = environment.integer(scores.entries);
  stride = environment.integer(scores.stride);
  tokens = environment.integer(scores.tokens);
  capacity = std::min(environment.integer(selection.k), entries);
}

KeySet SelectionLayout::keysOf(std::span<const double> slot, int64_t group, int64_t run) const {
  KeySet keys;
  for (double entry : slot.subspan(group * capacity, capacity))
    if (entry >= 0)
      keys.append(int64_t(entry) * run, int64_t(entry + 1) * run);
  return keys;
}

Step makeSelect(mlir::Operation *op, RowProgram &rows) {
  const ir::Selection selection = ir::asSelection(op).value();
  auto recall = selection.scores.getDefiningOp<ir::RecallOp>();
  return recall ? makeRecalled(selection, recall, rows) : shareAsStep<Select>(selection, rows);
}

} // namespace sparse_attn::interpreter
