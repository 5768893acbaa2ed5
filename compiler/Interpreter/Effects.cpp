#include "compiler/Interpreter/Effects.h"

#include "compiler/Interpreter/RowProgram.h"
#include "support/Floats.h"
#include "support/Status.h"

#include <atomic>

namespace sparse_attn::interpreter {
namespace {

/// Takes the row's place in the view and its values, on any thread.
using Writer = std::function<void(int64_t, std::span<const double>)>;

/// False if the request has no room. `start` takes its storage, its first new row and their number.
bool computeRows(ir::AppendOp append, const Requests &requests, int64_t number,
                 llvm::function_ref<Writer(const Storage &, int64_t, int64_t)> start) {
  Request request(requests, number);
  Environment environment(request);
  ir::ViewOp view = ir::viewOf(append.getView());
  const Storage storage = requests.storageOf(view, number);
  const ir::AppendedRows appended = ir::rowsOf(append);
  const int64_t first = environment.integer(appended.first);
  const int64_t shift = environment.integer(appended.source) - first;
  if (environment.integer(appended.count) == 0)
    return true;
  if (requests.extentOf(*requests.declared.find(*view.getAlong()), number).isTooLong)
    return false;

  std::vector<Row> rows;
  for (int64_t row = std::max<int64_t>(first, 0); row < storage.rows(); ++row) {
    if (!storage.hasRow(row))
      return false;
    rows.push_back({0, row + shift});
  }
  if (rows.empty())
    return true;
  const Writer write = start(storage, rows.front().query - shift, std::ssize(rows));
  RowProgram steps(environment);
  const Slot slot = steps.slotOf(append.getRows());
  steps.run(rows, [&](int64_t, Row row, const RowValues &values) {
    std::vector<double> rounded = values[slot];
    for (double &value : rounded)
      value = roundTo(environment.floatType(), value);
    write(row.query - shift, rounded);
  });
  return true;
}

int32_t checkList(std::span<const double> row, int64_t count, int64_t keys) {
  int32_t bits = count < 0 || count > std::ssize(row) ? status::badCount : 0;
  std::set<double> seen;
  for (const double entry : row.first(std::clamp<int64_t>(count, 0, std::ssize(row)))) {
    if (entry < 0 || entry >= double(keys))
      bits |= entry == -1 ? 0 : status::badIndex;
    else if (!seen.insert(entry).second)
      bits |= status::repeatedIndex;
  }
  return bits;
}

} // namespace

int32_t appendAll(const Requests &requests) {
  int32_t bits = 0;
  auto start = [](const Storage &storage, int64_t, int64_t) -> Writer {
    // Bad tables may name one slot twice.
    return [storage, mutex = std::make_shared<std::mutex>()](int64_t row,
                                                             std::span<const double> values) {
      const std::scoped_lock lock(*mutex);
      storage.write(row, values);
    };
  };
  for (ir::AppendOp append : requests.session->program().getOps<ir::AppendOp>())
    for (int64_t number = 0; number < requests.count(); ++number)
      bits |= computeRows(append, requests, number, start) ? 0 : status::cacheFull;
  return bits;
}

std::vector<Reference::Appended> expectAppended(const Requests &requests) {
  std::vector<Reference::Appended> all;
  for (ir::AppendOp append : requests.session->program().getOps<ir::AppendOp>()) {
    Reference::Appended &rows = all.emplace_back();
    rows.input = *ir::externalName(ir::viewOf(append.getView()).getStored());
    auto start = [&](const Storage &storage, int64_t first, int64_t count) -> Writer {
      const int64_t before = std::ssize(rows.expected);
      rows.expected.resize(before + count * storage.width());
      rows.actual.resize(rows.expected.size());
      return [=, &rows](int64_t row, std::span<const double> values) {
        const int64_t place = before + (row - first) * storage.width();
        const std::span expected = std::span(rows.expected).subspan(place, values.size());
        llvm::copy(values, expected.begin());
        storage.quantise(expected);
        storage.read(row, std::span(rows.actual).subspan(place, values.size()));
      };
    };
    for (int64_t number = 0; number < requests.count(); ++number)
      computeRows(append, requests, number, start);
  }
  return all;
}

int32_t checkTables(const Requests &requests) {
  int32_t bits = 0;
  for (const std::vector<Extent> &extents : requests.extents)
    bits |= llvm::any_of(extents, std::mem_fn(&Extent::isBad)) ? status::badLength : 0;
  for (ir::ViewOp view : requests.session->program().getOps<ir::ViewOp>())
    for (int64_t number = 0; view.getPages() && number < requests.count(); ++number) {
      const Storage storage = requests.storageOf(view, number);
      for (int64_t row = 0; row < storage.rows(); ++row)
        bits |= !storage.hasRow(row) && storage.pageOf(row) != -1 ? status::badPage : 0;
    }
  return bits;
}

int32_t checkLists(Environment &environment) {
  std::atomic<int32_t> bits = 0;
  for (auto [list, keys] : ir::listsOf(environment.program())) {
    RowProgram steps(environment);
    const Slot entries = steps.slotOf(list.getList());
    const std::optional<Slot> counts =
        list.getCounts() ? std::optional(steps.slotOf(list.getCounts())) : std::nullopt;
    const std::vector<int64_t> shape = environment.shapeOf(list.getList());
    const int64_t limit = environment.integer(keys), width = shape.back();
    if (shape[1] == 0)
      continue;
    steps.runAll(shape[0], shape[1], [&](int64_t, Row, const RowValues &values) {
      for (int64_t i = 0; i < (shape.size() == 4 ? shape[2] : 1); ++i)
        bits |= checkList(std::span(values[entries]).subspan(i * width, width),
                          counts ? int64_t(values[*counts][i]) : width, limit);
    });
  }
  return bits;
}

} // namespace sparse_attn::interpreter
