#include "compiler/Interpreter/Effects.h"
#include "compiler/Interpreter/Outputs.h"
#include "compiler/Interpreter/RowProgram.h"
#include "support/Floats.h"

namespace sparse_attn {
namespace {

using namespace interpreter;

/// The outputs that have the same batches and queries, and so are computed together.
struct OutputGroup {
  RowProgram rows;
  /// Each output's number in the signature, its slot and its layout.
  std::vector<std::tuple<size_t, Slot, RowLayout>> outputs;
};

std::map<std::pair<int64_t, int64_t>, OutputGroup> groupOutputs(Environment &environment,
                                                                const std::set<size_t> &leftOut) {
  std::map<std::pair<int64_t, int64_t>, OutputGroup> groups;
  for (auto [number, output] : llvm::enumerate(environment.program().returnOp().getOutputs())) {
    RowLayout layout = environment.layoutOf(output);
    if (llvm::is_contained(layout.shape, 0) || leftOut.contains(number))
      continue;
    OutputGroup &group = groups
                             .try_emplace({layout.batches(), layout.queries()},
                                          OutputGroup{RowProgram(environment), {}})
                             .first->second;
    group.outputs.emplace_back(number, group.rows.slotOf(output), layout);
  }
  return groups;
}

std::vector<Row> rowsWithin(std::span<const Row> rows, int64_t batches, int64_t queries) {
  std::vector<Row> present;
  for (Row row : rows)
    if (row.batch >= 0 && row.batch < batches && row.query >= 0 && row.query < queries)
      present.push_back(row);
  return present;
}

void report(const ParsedProgram &program, const HostProblem &problem, ir::ReportOp op, int32_t bits,
            const std::optional<Requests> &requests) {
  if (op.getStrict().value_or(0).evaluateInteger(problem.symbols) != 0) {
    bits |= requests ? checkTables(*requests) : 0;
    forEachRequest(program, problem,
                   [&](Environment &environment) { bits |= checkLists(environment); });
  }
  *static_cast<int32_t *>(
      problem.inputs[llvm::cast<mlir::BlockArgument>(op.getStatus()).getArgNumber()].data) |= bits;
}

} // namespace

void interpreter::storeRow(const TensorView &output, const RowLayout &layout, Row row,
                           std::span<const double> elements) {
  int64_t step = output.strides[output.rank - 1] * byteWidth(output.type);
  layout.forEachLine(row, [&](Index index, int64_t position, int64_t length) {
    std::byte *first = addressOf(output, index);
    for (int64_t i = 0; i < length; ++i)
      storeElement(first + i * step, output.type, elements[position + i]);
  });
}

void interpreter::computeOutputs(Environment &environment, const std::vector<Row> *rows,
                                 const std::set<size_t> &leftOut, const OutputConsumer &consume) {
  for (const auto &[extent, group] : groupOutputs(environment, leftOut)) {
    auto each = [&](int64_t, Row row, const RowValues &values) {
      for (const auto &[number, slot, layout] : group.outputs)
        consume(number, layout, row, values[slot]);
    };
    if (rows)
      group.rows.run(rowsWithin(*rows, extent.first, extent.second), each);
    else
      group.rows.runAll(extent.first, extent.second, each);
  }
}

void interpret(const ParsedProgram &program, const HostProblem &problem,
               std::span<const TensorView> outputs) {
  const auto session = std::make_shared<Session>(program);
  const std::optional<Requests> requests = Requests::of(session, problem);
  const int32_t bits = requests ? appendAll(*requests) : 0;
  if (ir::ReportOp op = ir::reportOf(session->program()))
    report(program, problem, op, bits, requests);
  if (requests)
    return interpretRequests(*requests, outputs);
  Environment environment(session, problem);
  computeOutputs(
      environment, nullptr, {},
      [&](size_t number, const RowLayout &layout, Row row, std::span<const double> line) {
        storeRow(outputs[number], layout, row, line);
      });
}

Reference interpretRows(const ParsedProgram &program, const HostProblem &problem,
                        std::span<const Row> rows, std::span<const TensorView> results,
                        const std::set<size_t> &leftOut) {
  const auto session = std::make_shared<Session>(program);
  if (const std::optional<Requests> requests = Requests::of(session, problem))
    return interpretRowsOfRequests(*requests, rows, results, leftOut);
  Audit audit;
  audit.results = results;
  audit.lists.resize(results.size());
  Environment environment(session, problem, &audit);
  std::vector<std::vector<double>> outputs(results.size());
  for (const auto &[extent, group] : groupOutputs(environment, leftOut)) {
    const std::vector<Row> present = rowsWithin(rows, extent.first, extent.second);
    for (const auto &[number, slot, layout] : group.outputs)
      outputs[number].resize(present.size() * group.rows.widthOf(slot));
    group.rows.run(present, [&](int64_t place, Row, const RowValues &values) {
      for (const auto &[number, slot, layout] : group.outputs)
        llvm::copy(values[slot], outputs[number].begin() + place * group.rows.widthOf(slot));
    });
  }
  return {std::move(outputs), std::move(audit.lists), std::move(audit.openRows), {}};
}

} // namespace sparse_attn
