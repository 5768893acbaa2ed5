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

std::map<std::pair<int64_t, int64_t>, OutputGroup>
groupOutputs(Environment &environment, const std::set<size_t> &leftOut = {}) {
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

void storeRow(const TensorView &output, const RowLayout &layout, Row row,
              std::span<const double> elements) {
  int64_t step = output.strides[output.rank - 1] * byteWidth(output.type);
  layout.forEachLine(row, [&](Index index, int64_t position, int64_t length) {
    std::byte *first = addressOf(output, index);
    for (int64_t i = 0; i < length; ++i)
      storeElement(first + i * step, output.type, elements[position + i]);
  });
}

} // namespace

void interpret(const ParsedProgram &program, const HostProblem &problem,
               std::span<const TensorView> outputs) {
  Environment environment(program, problem);
  for (const auto &[extent, group] : groupOutputs(environment)) {
    group.rows.runAll(extent.first, extent.second, [&](int64_t, Row row, const RowValues &values) {
      for (const auto &[number, slot, layout] : group.outputs)
        storeRow(outputs[number], layout, row, values[slot]);
    });
  }
}

Reference interpretRows(const ParsedProgram &program, const HostProblem &problem,
                        std::span<const Row> rows, std::span<const TensorView> results,
                        const std::set<size_t> &leftOut) {
  Audit audit;
  audit.results = results;
  audit.lists.resize(results.size());
  Environment environment(program, problem, &audit);
  std::vector<std::vector<double>> outputs(results.size());
  for (const auto &[extent, group] : groupOutputs(environment, leftOut)) {
    std::vector<Row> present;
    for (Row row : rows)
      if (row.batch >= 0 && row.batch < extent.first && row.query >= 0 && row.query < extent.second)
        present.push_back(row);
    for (const auto &[number, slot, layout] : group.outputs)
      outputs[number].resize(present.size() * group.rows.widthOf(slot));
    group.rows.run(present, [&](int64_t place, Row, const RowValues &values) {
      for (const auto &[number, slot, layout] : group.outputs)
        llvm::copy(values[slot], outputs[number].begin() + place * group.rows.widthOf(slot));
    });
  }
  return {std::move(outputs), std::move(audit.lists), std::move(audit.openRows)};
}

} // namespace sparse_attn
