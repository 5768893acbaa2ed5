#include "compiler/Interpreter/Rounding.h"
#include "compiler/Interpreter/RowProgram.h"
#include "compiler/Interpreter/Vectors.h"

namespace sparse_attn::interpreter {
namespace {

/// Of a sum of squares taken as a tree, a fast reciprocal root, and two products.
constexpr double relativeError = 16 * f32Error;

class RmsNorm {
public:
  RmsNorm(ir::RmsNormOp op, RowProgram &rows)
      : input(rows.slotOf(op.getInput())), result(rows.slotOf(op.getResult())),
        eps(rows.environment().real(op.getEps())), type(rows.roundingOf(op.getResult())),
        weights(rows.environment().shapeOf(op.getInput()).back(), 1) {
    if (op.getWeight())
      for (auto [channel, weight] : llvm::enumerate(weights))
        weight = rows.environment().whole(op.getWeight()).at({int64_t(channel)}) +
                 (op.getOnePlus() ? 1 : 0);
  }

  void operator()(Row, RowValues &values) const {
    for (size_t first = 0; first < values[input].size(); first += weights.size())
      normalise(first, values);
    if (type)
      roundLine(*type, values[result], values[slackOf(result)]);
  }

private:
  void normalise(size_t first, RowValues &values) const {
    size_t width = weights.size();
    const double *x = &values[input][first];
    double *y = &values[result][first];
    double squares = dot(x, x, width) + eps * double(width);
    double factor = std::sqrt(double(width) / squares);
    for (size_t c = 0; c < width; ++c)
      y[c] = x[c] * factor * weights[c];

    std::vector<double> &slack = values[slackOf(result)];
    if (slack.empty())
      return;
    const std::vector<double> &given = values[slackOf(input)];
    auto slackAt = [&](size_t c) { return given.empty() ? 0 : given[first + c]; };
    double ofFactor = relativeError;
    for (size_t c = 0; c < width; ++c)
      ofFactor += (std::abs(x[c]) + slackAt(c)) * slackAt(c) / squares;
    for (size_t c = 0; c < width; ++c)
      slack[first + c] = std::abs(y[c]) * ofFactor + slackAt(c) * factor * std::abs(weights[c]);
  }

  Slot input, result;
  double eps;
  std::optional<ElementType> type;
  std::vector<double> weights;
};

} // namespace

Step makeRmsNorm(ir::RmsNormOp op, RowProgram &rows) { return shareAsStep<RmsNorm>(op, rows); }

} // namespace sparse_attn::interpreter
