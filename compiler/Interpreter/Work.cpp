#include "compiler/Interpreter/Work.h"

#include "compiler/Interpreter/Patterns.h"
#include "support/Parallel.h"

#include <numbers>

namespace sparse_attn {
namespace {

using namespace interpreter;

/// The mean number of keys that a head of a query reads.
double meanKeys(const Selection &selection) {
  auto [batches, queries, keys, heads] = selection.sizes();
  int64_t groups = heads / selection.sharingHeads();
  int64_t population = batches * queries * groups;
  // A mask looks at every key of a row.
  int64_t samples = std::min(population, std::clamp<int64_t>((1 << 27) / keys, 256, 16384));

  std::atomic<int64_t> pairs = 0;
  onAllCores(samples, [&](WorkQueue &queue) {
    while (std::optional<int64_t> sample = queue.next()) {
      // An irregular place in each stretch, lest the samples keep step with blocks or heads.
      double stretch = double(population) / double(samples);
      double offset = std::floor(std::fmod(double(*sample) * std::numbers::phi, 1) * stretch);
      int64_t number = std::min(int64_t(double(*sample) * stretch + offset), population - 1);
      Row row{number / groups / queries, number / groups % queries};
      Query query = selection.queryAt(row, number % groups * selection.sharingHeads());
      int64_t own = 0;
      for (auto [range, repeats] : selection.keysOf(query))
        own += (range.end - range.begin) * repeats;
      pairs += own;
    }
  });
  return double(pairs) / double(samples);
}

} // namespace

double estimateOperations(const ParsedProgram &program, const HostProblem &problem) {
  Environment environment(program, problem);
  double operations = 0;
  for (auto attend : environment.program().block().getOps<ir::AttendOp>()) {
    Selection selection(attend, environment);
    auto [batches, queries, keys, heads] = selection.sizes();
    if (attend->use_empty() || batches == 0 || queries == 0 || keys == 0)
      continue;
    int64_t widths =
        environment.shapeOf(attend.getQuery()).back() + environment.shapeOf(attend.getOut()).back();
    operations += 2 * meanKeys(selection) * double(batches * queries * heads) * double(widths);
  }
  return operations;
}

} // namespace sparse_attn
