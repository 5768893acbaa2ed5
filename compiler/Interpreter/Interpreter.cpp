#include "compiler/Interpreter/RowProgram.h"
#include "support/Floats.h"

namespace sparse_attn {
namespace {

using namespace interpreter;

/// The outputs that have the same batches and queries, and so are computed together.
struct OutputGroup {
  RowProgram rows;
  /// Each output's number in the signature, and its slot.
  std::vector<std::pair<size_t, Slot>> outputs;
};

std::map<std::pair<int64_t, int64_t>, OutputGroup> groupOutputs(Environment &environment) {
  std::map<std::pair<int64_t, int64_t>, OutputGroup> groups;
  for (auto [number, output] : llvm::enumerate(environment.program().returnOp().getOutputs())) {
    std::vector<int64_t> shape = environment.shapeOf(output);
    if (llvm::is_contained(shape, 0))
      continue;
    OutputGroup &group =
        groups.try_emplace({shape[0], shape[1]}, OutputGroup{RowProgram(environment), {}})
            .first->second;
    group.outputs.emplace_back(number, group.rows.slotOf(output));
  }
  return groups;
}

void storeRow(const TensorView &output, Row row, std::span<const double> elements) {
  Index shape = Index(output.sizes).first(output.rank);
  int64_t step = output.strides[output.rank - 1] * byteWidth(output.type);
  forEachLine(shape, row.batch, row.query, [&](Index index, int64_t position) {
    std::byte *first = addressOf(output, index);
    for (int64_t i = 0; i < shape.back(); ++i)
      storeElement(first + i * step, output.type, elements[position + i]);
  });
}

} // namespace

void interpret(const ParsedProgram &program, const HostProblem &problem,
               std::span<const TensorView> outputs) {
  Environment environment(program, problem);
  for (const auto &[extent, group] : groupOutputs(environment)) {
    group.rows.runAll(extent.first, extent.second, [&](int64_t, Row row, const RowValues &values) {
      for (auto [number, slot] : group.outputs)
        storeRow(outputs[number], row, values[slot]);
    });
  }
}

std::vector<std::vector<double>>
interpretRows(const ParsedProgram &program, const HostProblem &problem, std::span<const Row> rows) {
  Environment environment(program, problem);
  std::vector<std::vector<double>> results(program.signature.outputs.size());
  for (const auto &[extent, group] : groupOutputs(environment)) {
    std::vector<Row> present;
    for (Row row : rows)
      if (row.batch >= 0 && row.batch < extent.first && row.query >= 0 && row.query < extent.second)
        present.push_back(row);
    for (auto [number, slot] : group.outputs)
      results[number].resize(present.size() * group.rows.widthOf(slot));
    group.rows.run(present, [&](int64_t place, Row, const RowValues &values) {
      for (auto [number, slot] : group.outputs)
        llvm::copy(values[slot], results[number].begin() + place * group.rows.widthOf(slot));
    });
  }
  return results;
}

} // namespace sparse_attn
