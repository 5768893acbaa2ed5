#include "compiler/Interpreter/Work.h"

#include "compiler/Interpreter/Cost.h"
#include "compiler/Interpreter/Gradients.h"
#include "compiler/Interpreter/Losses.h"
#include "compiler/Interpreter/Patterns.h"
#include "compiler/Interpreter/Requests.h"

#include <atomic>
#include <numbers>

namespace sparse_attn {
namespace {

using namespace interpreter;

/// The mean number of keys that a head of a query reads.
double meanKeys(Environment &environment, mlir::Value keys, const Pattern::Sizes &sizes) {
  int64_t population = sizes.batches * sizes.queries;
  if (population == 0 || sizes.keys == 0)
    return 0;
  RowProgram steps(environment);
  Pattern pattern(keys, sizes, steps);
  int64_t groups = sizes.heads / pattern.sharingHeads();
  int64_t samples = std::min(
      population, std::max<int64_t>(affordableQueries(environment, keys, sizes.keys) / groups, 32));
  std::vector<Row> rows;
  for (int64_t sample = 0; sample < samples; ++sample) {
    // An irregular place in each stretch, lest the samples keep step with blocks.
    double stretch = double(population) / double(samples);
    double offset = std::floor(std::fmod(double(sample) * std::numbers::phi, 1) * stretch);
    int64_t number = std::min(int64_t(double(sample) * stretch + offset), population - 1);
    rows.push_back({number / sizes.queries, number % sizes.queries});
  }
  std::atomic<int64_t> pairs = 0;
  steps.run(rows, [&](int64_t, Row row, const RowValues &values) {
    int64_t own = 0;
    for (int64_t head = 0; head < sizes.heads; head += pattern.sharingHeads())
      for (auto [range, repeats] : pattern.keysOf(pattern.queryAt(row, head, values)))
        own += (range.end - range.begin) * repeats;
    pairs += own;
  });
  return double(pairs) / double(samples * groups);
}

double neededShare(Environment &environment, const ir::Divergence &divergence) {
  Pattern::Sizes sizes = sizesOf(divergence, environment);
  return meanKeys(environment, divergence.pattern, sizes) /
         double(std::max<int64_t>(sizes.keys, 1));
}

/// The share of some scores that their most demanding reader needs.
double neededShare(Environment &environment, mlir::Value scores) {
  double share = 0;
  for (mlir::Operation *user : scores.getUsers()) {
    if (std::optional<ir::Selection> selection = ir::asSelection(user)) {
      Pattern::Sizes sizes = Pattern::sizesOf(SelectionLayout(*selection, environment));
      share = std::max(share, meanKeys(environment, selection->among, sizes) /
                                  double(std::max<int64_t>(sizes.keys, 1)));
    } else if (auto pool = llvm::dyn_cast<ir::PoolOp>(user)) {
      share = std::max(share, neededShare(environment, pool.getResult()));
    } else if (std::optional<ir::Divergence> divergence = ir::Divergence::of(user)) {
      share = std::max(share, neededShare(environment, *divergence));
    } else if (auto gradient = llvm::dyn_cast<ir::ScoreGradOp>(user)) {
      // Two more products, of the same pairs.
      divergence = ir::Divergence::of(gradient.getUpstream().getDefiningOp());
      share = std::max(share, 3 * (divergence ? neededShare(environment, *divergence) : 1));
    } else {
      return 1;
    }
  }
  return share;
}

double operationsOf(ir::AttentionOp attend, Environment &environment) {
  int64_t depth = environment.shapeOf(attend.getQuery()).back();
  int64_t values = environment.integer(ir::valueWidthOf(attend));
  int64_t widths = llvm::isa<ir::AttendGradOp>(*attend) ? 3 * depth + 2 * values : depth + values;
  double pairs = 0;
  for (const ir::KeySource &source : ir::sourcesOf(attend)) {
    Pattern::Sizes sizes = Pattern::sizesOf(attend, source.key, environment);
    pairs += meanKeys(environment, source.pattern, sizes) *
             double(sizes.batches * sizes.queries * sizes.heads);
  }
  return 2 * pairs * double(widths);
}

double operationsOf(ir::ScoreOp score, Environment &environment) {
  double products =
      neededShare(environment, score.getResult()) * double(environment.shapeOf(score.getKey())[1]);
  for (int64_t size : environment.shapeOf(score.getQuery()))
    products *= double(size);
  return 2 * products;
}

/// For all rows of the tensors.
double operationsFor(mlir::ValueRange tensors, Environment &environment) {
  llvm::SetVector<mlir::Value> live = dependenciesOf(tensors);
  double operations = 0;
  for (mlir::Operation &op : environment.program().block()) {
    if (llvm::none_of(op.getResults(), [&](mlir::Value result) { return live.contains(result); }))
      continue;
    if (auto attend = llvm::dyn_cast<ir::AttentionOp>(op))
      operations += operationsOf(attend, environment);
    else if (auto score = llvm::dyn_cast<ir::ScoreOp>(op))
      operations += operationsOf(score, environment);
  }
  return operations;
}

} // namespace

double estimateOperations(const ParsedProgram &program, const HostProblem &problem) {
  double operations = 0;
  forEachRequest(program, problem, [&](Environment &environment) {
    operations += operationsFor(environment.program().returnOp().getOutputs(), environment);
  });
  return operations;
}

double estimateOperationsOfTotals(const ParsedProgram &program, const HostProblem &problem,
                                  size_t output) {
  double operations = 0;
  forEachRequest(program, problem, [&](Environment &environment) {
    const mlir::Value tensor = environment.program().returnOp().getOutputs()[output];
    operations +=
        operationsFor(llvm::filter_to_vector(dependenciesOf(tensor), isTotal), environment);
  });
  return operations;
}

double estimateRowCost(const ParsedProgram &program, const HostProblem &problem) {
  Environment environment(std::make_shared<Session>(program), problem);
  // Masks cost less than the dense attention that they are counted with.
  return costOfRow(environment, environment.program().returnOp().getOutputs(), /*keys=*/0);
}

double estimateKeptBytes(const ParsedProgram &program, const HostProblem &problem) {
  Environment environment(std::make_shared<Session>(program), problem);
  // A score's keys have slack too.
  llvm::DenseMap<mlir::Value, double> copies;
  mlir::Block &block = environment.program().block();
  for (auto attend : block.getOps<ir::AttendOp>())
    for (const ir::KeySource &source : ir::sourcesOf(attend))
      if (environment.integer(ir::tensorInfo(source.key).stride) > 1)
        copies[source.key] = copies[source.value] = 1;
  for (auto score : block.getOps<ir::ScoreOp>())
    if (score.getKey().getDefiningOp())
      copies[score.getKey()] = 2;
  // The gradients of keys read every query's row.
  for (auto gradient : block.getOps<ir::AttendGradOp>()) {
    copies[gradient.getDKey()] = copies[gradient.getDValue()] = 1;
    for (mlir::Value tensor : {gradient.getQuery(), gradient.getUpstream()})
      if (tensor.getDefiningOp())
        copies[tensor] = 1;
  }
  double bytes = 0;
  for (auto [tensor, count] : copies) {
    RowLayout layout = environment.layoutOf(tensor);
    bytes += count * double(layout.batches()) * double(layout.queries()) * double(layout.width()) *
             sizeof(double);
  }
  return bytes;
}

} // namespace sparse_attn
