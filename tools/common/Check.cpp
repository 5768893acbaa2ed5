#include "tools/common/Check.h"

#include "support/Floats.h"
#include "support/Parallel.h"
#include "tools/common/Comparison.h"

#include <fmt/format.h>

#include <cmath>
#include <numbers>
#include <set>

namespace sparse_attn::tools {
namespace {

/// Batches and queries.
using RowSet = std::set<std::pair<int64_t, int64_t>>;

/// An output as rows: one for each query of each batch.
class Rows {
public:
  explicit Rows(const HostTensor &tensor) : tensor(tensor) {}

  int64_t count() const { return tensor.elements() ? tensor.shape()[0] * queries() : 0; }
  int64_t queries() const { return tensor.shape()[1]; }
  int64_t width() const { return tensor.view().strides[1]; }
  RowSet::value_type at(int64_t number) const { return {number / queries(), number % queries()}; }
  std::optional<int64_t> numberOf(Row row) const {
    if (count() == 0 || row.batch >= tensor.shape()[0] || row.query >= queries())
      return std::nullopt;
    return row.batch * queries() + row.query;
  }
  double element(int64_t number, int64_t column) const {
    return loadElement(tensor.data<std::byte>() +
                           (number * width() + column) * byteWidth(tensor.type()),
                       tensor.type());
  }

private:
  const HostTensor &tensor;
};

/// As many rows as the reference computes in a few seconds if each reads every key.
int64_t affordableRows(const Job &job) {
  constexpr double maxProducts = 4e9;
  constexpr double maxElements = 1 << 24;
  double keys = 1;
  for (const HostTensor &input : job.inputs())
    if (input.shape().size() > 2)
      keys = std::max(keys, double(input.shape()[1]));
  double width = 1;
  for (const HostTensor &output : job.outputs())
    width += double(Rows(output).width());
  return std::max<int64_t>(32, int64_t(std::min(maxProducts / keys, maxElements) / width));
}

void addSample(const Rows &rows, int64_t budget, RowSet &chosen) {
  int64_t count = rows.count();
  if (count <= budget) {
    for (int64_t number = 0; number < count; ++number)
      chosen.insert(rows.at(number));
    return;
  }
  for (int64_t number : {int64_t{0}, rows.queries() - 1, count - rows.queries(), count - 1})
    chosen.insert(rows.at(number));
  // Multiples of the golden ratio spread evenly, yet keep step with no tile size.
  for (int64_t i = 1; i < budget - 1; ++i)
    chosen.insert(rows.at(int64_t(std::fmod(double(i) * std::numbers::phi, 1) * double(count))));
}

/// A row that no kernel wrote is NaN, and must not slip between the samples.
void addRowsWithNaN(const Rows &rows, int64_t budget, RowSet &chosen) {
  std::vector<char> suspect(rows.count());
  onAllCores(rows.count(), [&](WorkQueue &queue) {
    while (std::optional<int64_t> number = queue.next())
      for (int64_t column = 0; column < rows.width() && !suspect[*number]; ++column)
        if (std::isnan(rows.element(*number, column)))
          suspect[*number] = 1;
  });
  for (int64_t number = 0; number < rows.count() && budget > 0; ++number)
    if (suspect[number] && chosen.insert(rows.at(number)).second)
      --budget;
}

std::vector<Row> chooseRows(const Job &job) {
  int64_t budget = affordableRows(job);
  RowSet chosen;
  for (const HostTensor &output : job.outputs()) {
    addSample(Rows(output), budget, chosen);
    addRowsWithNaN(Rows(output), budget, chosen);
  }
  std::vector<Row> rows;
  for (auto [batch, query] : chosen)
    rows.push_back({batch, query});
  return rows;
}

/// Of the results of attend and merge, only this one has a type of its own.
bool isLogSumExp(const Signature::Tensor &output) {
  return output.type == ElementType::F32 && output.shape.size() == 3;
}

} // namespace

void checkOutputs(const Job &job, std::FILE *report) {
  std::vector<Row> chosen = chooseRows(job);
  std::vector<std::vector<double>> reference =
      interpretRows(job.program(), job.hostProblem(), chosen);

  std::vector<std::string> wrong;
  for (size_t i = 0; i < reference.size(); ++i) {
    const Signature::Tensor &output = job.program().signature.outputs[i];
    Rows rows(job.outputs()[i]);
    std::vector<double> actual;
    int64_t compared = 0;
    for (Row row : chosen) {
      if (std::optional<int64_t> number = rows.numberOf(row)) {
        ++compared;
        for (int64_t column = 0; column < rows.width(); ++column)
          actual.push_back(rows.element(*number, column));
      }
    }
    auto compare = isLogSumExp(output) ? compareLogSumExp : compareValues;
    Comparison result = compare(actual, reference[i], job.problem().floatType);
    fmt::print(report, "check {}: {}, {} of {} rows: {}\n", output.name, result.text, compared,
               rows.count(), result.passed ? "ok" : "FAILED");
    if (!result.passed)
      wrong.push_back(output.name);
  }
  if (!wrong.empty())
    throw std::runtime_error(fmt::format("the check failed for {}", fmt::join(wrong, ", ")));
}

} // namespace sparse_attn::tools
