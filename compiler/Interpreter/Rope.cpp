#include "compiler/Interpreter/Rounding.h"
#include "compiler/Interpreter/RowProgram.h"
#include "dialect/SparseAttn/Shapes.h"

namespace sparse_attn::interpreter {
namespace {

class Rope {
public:
  Rope(ir::RopeOp op, RowProgram &rows)
      : input(rows.slotOf(op.getInput())), result(rows.slotOf(op.getResult())),
        cosines(rows.environment().whole(op.getCos())),
        sines(rows.environment().whole(op.getSin())),
        ids(op.getPositions() ? &rows.environment().whole(op.getPositions()) : nullptr),
        firstPosition(rows.environment().integer(ir::positionsOf(op).first)),
        step(rows.environment().integer(ir::positionsOf(op).step)),
        channel(rows.environment().integer(op.getChannel().value_or(0))),
        width(rows.environment().shapeOf(op.getInput()).back()), sign(op.getInverse() ? -1 : 1),
        interleaved(op.getKind() == ir::RopeKind::Interleaved),
        type(rows.roundingOf(op.getResult())) {}

  void operator()(Row row, RowValues &values) const {
    const std::vector<double> &x = values[input];
    std::vector<double> &y = values[result];
    std::vector<double> &slack = values[slackOf(result)];
    y = x;
    llvm::fill(slack, 0);
    if (!slack.empty())
      llvm::copy(values[slackOf(input)], slack.begin());

    double id = ids ? ids->at({row.batch, row.query})
                    : double(std::max<int64_t>(firstPosition + step * row.query, 0));
    bool inTables = id >= 0 && id < double(cosines.size(0));
    int64_t position = inTables ? int64_t(id) : 0;
    int64_t pairs = inTables ? cosines.size(1) : 0;
    for (int64_t pair = 0; pair < pairs; ++pair) {
      double cosine = cosines.at({position, pair});
      double sine = sign * sines.at({position, pair});
      for (int64_t line = channel; line < std::ssize(x); line += width) {
        int64_t a = line + (interleaved ? 2 * pair : pair);
        int64_t b = a + (interleaved ? 1 : pairs);
        y[a] = x[a] * cosine - x[b] * sine;
        y[b] = x[b] * cosine + x[a] * sine;
        if (slack.empty())
          continue;
        double ofA = slack[a] + 2 * f32Error * std::abs(x[a]);
        double ofB = slack[b] + 2 * f32Error * std::abs(x[b]);
        slack[a] = ofA * std::abs(cosine) + ofB * std::abs(sine);
        slack[b] = ofB * std::abs(cosine) + ofA * std::abs(sine);
      }
    }
    if (type)
      roundLine(*type, y, slack);
  }

private:
  Slot input, result;
  const Tensor &cosines;
  const Tensor &sines;
  const Tensor *ids;
  int64_t firstPosition, step, channel, width;
  double sign;
  bool interleaved;
  std::optional<ElementType> type;
};

} // namespace

Step makeRope(ir::RopeOp op, RowProgram &rows) { return shareAsStep<Rope>(op, rows); }

} // namespace sparse_attn::interpreter
