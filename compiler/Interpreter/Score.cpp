#include "compiler/Interpreter/Requests.h"
#include "compiler/Interpreter/Rounding.h"
#include "compiler/Interpreter/RowProgram.h"
#include "compiler/Interpreter/ScalarRegion.h"
#include "compiler/Interpreter/Vectors.h"
#include "dialect/SparseAttn/Shapes.h"

#include <numeric>

namespace sparse_attn::interpreter {
namespace {

/// A query head or a key, ready to be multiplied.
struct Operand {
  std::vector<double> values;
  /// The rest is for a check.
  std::vector<double> slack;
  bool hasSlack = false;
  /// The magnitudes, with the slack added.
  std::vector<double> bounds;
  double norm = 0;
};

const Tensor *codesOf(ir::ScoreOp op, const Environment &environment) {
  const bool rounds = environment.integer(op.getFp8().value_or(0)) != 0;
  return rounds && environment.request() ? environment.request()->codes(op.getKey()) : nullptr;
}

class Score {
public:
  Score(ir::ScoreOp op, RowProgram &rows);
  void operator()(Row row, RowValues &values) const;

private:
  static constexpr int64_t lanes = ScalarRegion::lanes;
  using Lanes = std::array<double, lanes>;

  /// Consecutive keys, which go through the activation together.
  struct Run {
    std::vector<int64_t> entries;
    std::array<Operand, lanes> keys;
    ScalarRegion::Registers registers;
  };

  void prepare(Operand &operand, bool rounds) const;
  std::vector<Operand> readQueries(const RowValues &values) const;
  void readKeys(int64_t batch, int64_t group, Run &run) const;
  void addHead(const Query &query, const Operand &head, Run &run, RowValues &values) const;
  void activate(const Query &query, Run &run, Lanes &products) const;
  double slackOfProduct(const Operand &head, const Operand &key, double product) const;

  /// Set if the keys are stored as FP8 scoring would round them.
  const Tensor *codes;
  const Tensor &keys;
  const Tensor *keySlack;
  Slot queries, result;
  std::optional<Slot> weights;
  std::optional<ScalarRegion> activation;
  int64_t heads, depth, entries, headsPerKey, headsPerGroup, firstPosition;
  double scale;
  bool fp8, checked;
  /// The relative error of a head's term, from the activation to the sum.
  double termError;
};

Score::Score(ir::ScoreOp op, RowProgram &rows)
    : codes(codesOf(op, rows.environment())),
      keys(codes ? *codes : rows.environment().complete(op.getKey())),
      keySlack(rows.environment().wholeSlack(op.getKey())), queries(rows.slotOf(op.getQuery())),
      result(rows.slotOf(op.getResult())), entries(keys.size(1)),
      scale(rows.environment().real(op.getScale().value_or(1))),
      fp8(rows.environment().integer(op.getFp8().value_or(0)) != 0),
      checked(rows.environment().hasSlack(op.getResult())) {
  Environment &environment = rows.environment();
  std::vector<int64_t> shape = environment.shapeOf(op.getQuery());
  heads = shape[2];
  depth = shape[3];
  headsPerKey = heads / (keys.rank() == 4 ? keys.size(2) : 1);
  headsPerGroup = heads / environment.integer(ir::layoutOfScores(op.getResult()).groups);
  firstPosition = environment.integer(ir::tokensOf(op)) - shape[1];
  if (op.getWeights())
    weights = rows.slotOf(op.getWeights());
  if (!op.getActivation().empty())
    activation.emplace(op.getActivation(), environment);

  // A log-sum-exp, as another kernel found it, is less exact than any one operation.
  bool readsResult = op.getWeights() && !isStored(op.getWeights());
  op.walk([&](ir::ReadOp read) { readsResult |= !isStored(read.getTensor()); });
  termError = readsResult ? 0x1p-10 : double(headsPerGroup + 16) * f32Error;
}

void Score::operator()(Row row, RowValues &values) const {
  llvm::fill(values[result], 0);
  llvm::fill(values[slackOf(result)], 0);
  std::vector<Operand> own = readQueries(values);
  Run run;
  for (int64_t first = 0; first < entries; first += lanes) {
    run.entries.resize(std::min(lanes, entries - first));
    std::iota(run.entries.begin(), run.entries.end(), first);
    for (int64_t head = 0; head < heads; ++head) {
      if (head % headsPerKey == 0)
        readKeys(row.batch, head / headsPerKey, run);
      addHead({row.batch, row.query, firstPosition + row.query, head}, own[head], run, values);
    }
  }
}

void Score::prepare(Operand &operand, bool rounds) const {
  if (rounds)
    roundLineToFp8(operand.values, operand.slack);
  if (!checked)
    return;
  operand.norm = std::sqrt(dot(operand.values.data(), operand.values.data(), depth));
  operand.hasSlack = llvm::any_of(operand.slack, [](double slack) { return slack != 0; });
  operand.bounds.resize(depth);
  for (int64_t c = 0; c < depth; ++c)
    operand.bounds[c] = std::abs(operand.values[c]) + (operand.hasSlack ? operand.slack[c] : 0);
}

std::vector<Operand> Score::readQueries(const RowValues &values) const {
  std::vector<Operand> own(heads);
  for (int64_t head = 0; head < heads; ++head) {
    auto copy = [&](Slot slot, std::vector<double> &to) {
      if (!values[slot].empty())
        to.assign(values[slot].begin() + head * depth, values[slot].begin() + (head + 1) * depth);
    };
    copy(queries, own[head].values);
    copy(slackOf(queries), own[head].slack);
    prepare(own[head], fp8);
  }
  return own;
}

void Score::readKeys(int64_t batch, int64_t group, Run &run) const {
  for (auto [entry, key] : llvm::zip_first(run.entries, run.keys)) {
    key.values.resize(depth);
    keys.readKey(batch, entry, group, key.values);
    if (keySlack) {
      key.slack.resize(depth);
      keySlack->readKey(batch, entry, group, key.slack);
    }
    prepare(key, fp8 && !codes);
  }
}

void Score::addHead(const Query &query, const Operand &head, Run &run, RowValues &values) const {
  size_t count = run.entries.size();
  Lanes terms, lower, upper;
  for (size_t lane = 0; lane < count; ++lane) {
    double product = dot(head.values.data(), run.keys[lane].values.data(), depth);
    terms[lane] = scale * product;
    if (checked) {
      double slack = std::abs(scale) * slackOfProduct(head, run.keys[lane], product);
      lower[lane] = terms[lane] - slack;
      upper[lane] = terms[lane] + slack;
    }
  }
  double weight = weights ? values[*weights][query.head] : 1;
  int64_t place = query.head / headsPerGroup * entries + run.entries.front();
  activate(query, run, terms);
  addScaled(&values[result][place], weight, terms.data(), count);
  if (!checked)
    return;
  activate(query, run, lower);
  activate(query, run, upper);
  for (size_t lane = 0; lane < count; ++lane)
    values[slackOf(result)][place + lane] +=
        std::abs(weight) *
        (std::max(std::abs(upper[lane] - terms[lane]), std::abs(lower[lane] - terms[lane])) +
         termError * std::abs(terms[lane]));
}

void Score::activate(const Query &query, Run &run, Lanes &products) const {
  if (activation)
    activation->modifyScores(query, run.entries, products, run.registers);
}

double Score::slackOfProduct(const Operand &head, const Operand &key, double product) const {
  // Tensor cores add e4m3 products with 13 bits, and cut the rest off. In f32, the roundings of a
  // long sum mostly cancel. The product of the norms bounds every partial sum.
  double slack = fp8 ? 0x1p-12 * head.norm * key.norm + 0x1p-9 * std::abs(product)
                     : (2 * std::sqrt(double(depth)) + 4) * f32Error * head.norm * key.norm;
  if (key.hasSlack)
    slack += dot(head.bounds.data(), key.slack.data(), depth);
  if (head.hasSlack)
    slack += dot(head.slack.data(), key.bounds.data(), depth);
  return slack;
}

} // namespace

Step makeScore(ir::ScoreOp op, RowProgram &rows) { return shareAsStep<Score>(op, rows); }

} // namespace sparse_attn::interpreter
