// The outputs of a program with views. Each request has its own part of one with a batch axis, and
// adds its share to a gradient without.
#include "compiler/Interpreter/Effects.h"
#include "compiler/Interpreter/Outputs.h"
#include "support/Floats.h"

namespace sparse_attn::interpreter {
namespace {

/// An output as the caller sees it.
struct Output {
  Output(const Requests &requests, mlir::Value value) : value(value) {
    const ir::TensorInfo info = ir::tensorInfo(value);
    for (const Expr &size : ir::storedShape(value))
      layout.shape.push_back(requests.integer(size));
    isRagged = layout.shape.size() < info.shape.size();
    isShared = !requests.declared.isBatch(info.shape[0]);
    adds = isShared && llvm::isa<ir::GradientOp>(value.getDefiningOp());
    layout.axes = isRagged ? 1 : rowAxes(layout.shape.size(), info.role);
    filler = info.role == Signature::Role::Indices ? -1 : 0;
    if (info.role == Signature::Role::LogSumExp)
      filler = -std::numeric_limits<double>::infinity();
  }

  bool has(Row row) const {
    return row.batch >= 0 && row.batch < layout.batches() && row.query >= 0 &&
           row.query < layout.queries() && layout.width() > 0;
  }

  mlir::Value value;
  RowLayout layout;
  bool isRagged, isShared, adds;
  double filler;
};

std::vector<Output> outputsOf(const Requests &requests) {
  std::vector<Output> outputs;
  for (mlir::Value value : requests.session->program().returnOp().getOutputs())
    outputs.emplace_back(requests, value);
  return outputs;
}

std::vector<TensorView> partsOf(const Request &request, std::span<const Output> outputs,
                                std::span<const TensorView> whole) {
  std::vector<TensorView> parts;
  for (auto [output, view] : llvm::zip_equal(outputs, whole))
    parts.push_back(output.isShared
                        ? view
                        : request.all.partOf(output.value, view, request.number, request.symbols));
  return parts;
}

void share(const Output &output, std::span<const double> elements, double *sums) {
  for (const double element : elements) {
    *sums = output.adds ? *sums + element : element;
    ++sums;
  }
}

/// Some rows of one output, and which of them one request fills.
class Sample {
public:
  Sample(const Output &output, std::span<const Row> rows) : output(output) {
    llvm::copy_if(rows, std::back_inserter(present), [&](Row row) { return output.has(row); });
    values.assign(present.size() * output.layout.width(), output.filler);
  }

  /// `own` is the output's layout for that request.
  void turnTo(const Request &request, const RowLayout &own) {
    places.clear();
    corner = output.isShared ? std::vector<int64_t>()
                             : request.all.cornerOf(output.value, request.number);
    for (auto [place, row] : llvm::enumerate(present)) {
      const std::array stored{output.layout.axes == 2 ? row.batch : row.query, row.query};
      const std::vector<int64_t> index = ownIndex(Index(stored).first(output.layout.axes));
      if (isWithin(index, own))
        places[own.axes == 2 ? Row{index[0], index[1]} : Row{0, index[0]}].push_back(place);
    }
  }

  void take(const RowLayout &own, Row row, std::span<const double> elements) {
    const auto found = places.find(row);
    for (size_t i = 0; found != places.end() && i < found->second.size(); ++i) {
      const size_t place = found->second[i];
      double *to = values.data() + place * output.layout.width();
      if (output.isShared) {
        share(output, elements, to);
        continue;
      }
      output.layout.forEachLine(present[place], [&](Index line, int64_t position, int64_t length) {
        std::vector<int64_t> stored(line.begin(), line.end());
        stored.resize(output.layout.shape.size());
        for (int64_t step = 0; step < length; ++step, ++stored.back()) {
          const std::vector<int64_t> index = ownIndex(stored);
          int64_t offset = 0;
          for (size_t axis = own.axes; axis < index.size(); ++axis)
            offset = offset * own.shape[axis] + index[axis];
          if (isWithin(index, own))
            to[position + step] = elements[offset];
        }
      });
    }
  }

  std::vector<Row> present;
  std::vector<double> values;
  /// The request's rows that are needed, each with the places in `present` that it fills.
  std::map<Row, std::vector<size_t>> places;

private:
  std::vector<int64_t> ownIndex(Index stored) const {
    std::vector<int64_t> index(stored.begin(), stored.end());
    for (size_t axis = 0; axis < std::min(corner.size(), index.size()); ++axis)
      index[axis] -= corner[axis];
    if (output.isRagged)
      index.insert(index.begin(), 0);
    return index;
  }

  static bool isWithin(Index index, const RowLayout &layout) {
    return llvm::all_of(llvm::zip(index, layout.shape), [](auto pair) {
      return std::get<0>(pair) >= 0 && std::get<0>(pair) < std::get<1>(pair);
    });
  }

  const Output &output;
  std::vector<int64_t> corner;
};

} // namespace

void interpretRequests(const Requests &requests, std::span<const TensorView> outputs) {
  const std::vector<Output> all = outputsOf(requests);
  std::vector<std::vector<double>> sums(all.size());
  auto storeAll = [&](size_t number, const std::vector<double> &elements, int64_t step) {
    const RowLayout &layout = all[number].layout;
    for (int64_t i = 0; layout.width() > 0 && i < layout.batches() * layout.queries(); ++i)
      storeRow(outputs[number], layout, {i / layout.queries(), i % layout.queries()},
               std::span(elements).subspan(i * step, layout.width()));
  };
  for (auto [number, output] : llvm::enumerate(all)) {
    const RowLayout &layout = output.layout;
    if (output.isShared)
      sums[number].resize(layout.batches() * layout.queries() * layout.width());
    else
      storeAll(number, std::vector(layout.width(), output.filler), 0);
  }

  for (int64_t number = 0; number < requests.count(); ++number) {
    Request request(requests, number);
    Environment environment(request);
    const std::vector<TensorView> parts = partsOf(request, all, outputs);
    computeOutputs(environment, nullptr, {},
                   [&](size_t i, const RowLayout &own, Row row, std::span<const double> elements) {
                     if (all[i].isShared)
                       share(all[i], elements,
                             &sums[i][(row.batch * own.queries() + row.query) * own.width()]);
                     else
                       storeRow(parts[i], own, row, elements);
                   });
  }
  for (auto [number, output] : llvm::enumerate(all))
    if (output.isShared)
      storeAll(number, sums[number], output.layout.width());
}

Reference interpretRowsOfRequests(const Requests &requests, std::span<const Row> rows,
                                  std::span<const TensorView> results,
                                  const std::set<size_t> &leftOut) {
  const std::vector<Output> all = outputsOf(requests);
  std::vector<Sample> samples;
  for (auto [number, output] : llvm::enumerate(all))
    samples.emplace_back(output, leftOut.contains(number) ? std::span<const Row>() : rows);
  Reference reference;
  reference.lists.resize(all.size());
  reference.appended = expectAppended(requests);

  for (int64_t number = 0; number < requests.count(); ++number) {
    Request request(requests, number);
    const std::vector<TensorView> parts = partsOf(request, all, results);
    Audit audit;
    audit.results = parts;
    audit.lists.resize(all.size());
    Environment environment(request, &audit);
    std::set<Row> needed;
    for (auto [output, sample] : llvm::zip_equal(all, samples)) {
      sample.turnTo(request, environment.layoutOf(output.value));
      for (const auto &[row, places] : sample.places)
        needed.insert(row);
    }
    if (needed.empty())
      continue;
    const std::vector<Row> ownRows(needed.begin(), needed.end());
    computeOutputs(environment, &ownRows, leftOut,
                   [&](size_t i, const RowLayout &own, Row row, std::span<const double> elements) {
                     samples[i].take(own, row, elements);
                   });

    for (auto [sample, own, whole] : llvm::zip_equal(samples, audit.lists, reference.lists)) {
      whole.otherEntries += own.otherEntries;
      for (const auto &[row, fault] : own.faults)
        whole.faults[{number, row.query}] = fault;
      for (const auto &[row, places] : sample.places)
        if (audit.openRows.contains(row))
          reference.openRows.insert(sample.present[places.front()]);
    }
  }
  for (Sample &sample : samples)
    reference.outputs.push_back(std::move(sample.values));
  return reference;
}

} // namespace sparse_attn::interpreter
