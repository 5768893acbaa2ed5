// The gradient ops that work a row at a time.

#include "compiler/Interpreter/Gradients.h"

#include "compiler/Interpreter/Losses.h"
#include "compiler/Interpreter/Softmax.h"
#include "support/Parallel.h"

#include "llvm/ADT/TypeSwitch.h"

namespace sparse_attn::interpreter {
namespace {

/// The share of a part, or of a sink, in a softmax.
double weightOf(double logit, double lse) {
  if (logit == minusInfinity)
    return 0;
  return logit == lse ? 1 : std::exp(logit - lse);
}

int64_t channelsOf(mlir::Value tensor, RowProgram &rows) {
  return rows.environment().shapeOf(tensor).back();
}

Step makeStep(ir::DeltaOp op, mlir::OpResult result, RowProgram &rows) {
  std::optional<Slot> minus;
  if (op.getMinus())
    minus = rows.slotOf(op.getMinus());
  return
      [minus, out = rows.slotOf(op.getOut()), upstream = rows.slotOf(op.getUpstream()),
       delta = rows.slotOf(result), width = channelsOf(op.getOut(), rows)](Row, RowValues &values) {
        for (size_t head = 0; head < values[delta].size(); ++head)
          values[delta][head] =
              dot(&values[out][head * width], &values[upstream][head * width], width) -
              (minus ? values[*minus][head] : 0);
      };
}

Step makeStep(ir::SinksGradOp op, mlir::OpResult result, RowProgram &rows) {
  Environment &environment = rows.environment();
  return makeTotal(
      result, rows, environment.layoutOf(op.getLse()),
      [&sinks = environment.whole(op.getSinks()), &lse = environment.whole(op.getLse()),
       &delta = environment.whole(op.getDelta())](Row row, std::vector<Addend> &addends) {
        for (int64_t head = 0; head < sinks.size(0); ++head)
          if (double weight = weightOf(sinks.at({head}), lse.at({row.batch, row.query, head})))
            addends.push_back({head, -weight * delta.at({row.batch, row.query, head})});
      });
}

Step makeStep(ir::MergeGradOp op, mlir::OpResult result, RowProgram &rows) {
  return [part = rows.slotOf(op.getPart()), partLse = rows.slotOf(op.getPartLse()),
          lse = rows.slotOf(op.getLse()), upstream = rows.slotOf(op.getUpstream()),
          delta = rows.slotOf(op.getDelta()), gradient = rows.slotOf(result),
          ofLse = result == op.getDPartLse(),
          width = channelsOf(op.getPart(), rows)](Row, RowValues &values) {
    llvm::fill(values[gradient], 0);
    for (size_t head = 0; head < values[lse].size(); ++head) {
      double weight = weightOf(values[partLse][head], values[lse][head]);
      const double *given = &values[upstream][head * width];
      if (weight != 0 && ofLse)
        values[gradient][head] =
            weight * (dot(given, &values[part][head * width], width) - values[delta][head]);
      else if (weight != 0)
        addScaled(&values[gradient][head * width], weight, given, width);
    }
  };
}

Step makeStep(ir::GateGradOp op, mlir::OpResult result, RowProgram &rows) {
  return [part = rows.slotOf(op.getPart()), logits = rows.slotOf(op.getLogits()),
          upstream = rows.slotOf(op.getUpstream()), gradient = rows.slotOf(result),
          ofLogits = result == op.getDLogits(), gated = op.getGated()](Row, RowValues &values) {
    llvm::fill(values[gradient], 0);
    size_t channels = values[part].size() / values[logits].size();
    for (size_t i = 0; i < values[logits].size(); ++i) {
      double open = 1 / (1 + std::exp(-values[logits][i]));
      double closed = 1 / (1 + std::exp(values[logits][i]));
      const double *given = &values[upstream][i * channels];
      if (ofLogits)
        values[gradient][i] =
            closed * (gated ? 1 : open) * dot(given, &values[part][i * channels], channels);
      else
        addScaled(&values[gradient][i * channels], open, given, channels);
    }
  };
}

Step makeStep(ir::RmsNormGradOp op, mlir::OpResult result, RowProgram &rows) {
  Environment &environment = rows.environment();
  int64_t width = channelsOf(op.getInput(), rows);
  auto factorOf = [width, eps = environment.real(op.getEps())](const double *x) {
    return 1 / std::sqrt(dot(x, x, width) / double(width) + eps);
  };
  if (result == op.getDWeight()) {
    auto steps = std::make_shared<RowProgram>(environment);
    return makeTotal(
        result, rows, environment.layoutOf(op.getInput()),
        [=, input = steps->slotOf(op.getInput()),
         upstream = steps->slotOf(op.getUpstream())](Row row, std::vector<Addend> &addends) {
          RowValues values;
          steps->runOne(row, values);
          for (size_t first = 0; first < values[input].size(); first += width) {
            const double *x = &values[input][first], factor = factorOf(x);
            for (int64_t c = 0; c < width; ++c)
              addends.push_back({c, factor * x[c] * values[upstream][first + c]});
          }
        });
  }
  const Tensor *weights = op.getWeight() ? &environment.whole(op.getWeight()) : nullptr;
  return [=, input = rows.slotOf(op.getInput()), upstream = rows.slotOf(op.getUpstream()),
          gradient = rows.slotOf(result), onePlus = op.getOnePlus()](Row, RowValues &values) {
    for (size_t first = 0; first < values[input].size(); first += width) {
      const double *x = &values[input][first], factor = factorOf(x);
      double *dx = &values[gradient][first];
      for (int64_t c = 0; c < width; ++c)
        dx[c] = factor * values[upstream][first + c] *
                (weights ? weights->at({c}) + (onePlus ? 1 : 0) : 1);
      addScaled(dx, -factor * factor * dot(x, dx, width) / double(width), x, width);
    }
  };
}

Step makeStep(ir::SumOp op, mlir::OpResult result, RowProgram &rows) {
  std::vector<Slot> terms;
  for (mlir::Value term : op.getTerms())
    terms.push_back(rows.slotOf(term));
  return [terms, sum = rows.slotOf(result)](Row, RowValues &values) {
    llvm::fill(values[sum], 0);
    for (Slot term : terms)
      addScaled(values[sum].data(), 1, values[term].data(), values[sum].size());
  };
}

Step makeStep(ir::ZerosOp, mlir::OpResult result, RowProgram &rows) {
  return [zeros = rows.slotOf(result)](Row, RowValues &values) { llvm::fill(values[zeros], 0); };
}

std::vector<double> addUp(int64_t size, const RowLayout &over, const Addends &addends) {
  std::vector<double> total(size);
  std::vector<std::vector<Addend>> wave(4 * usableCores());
  int64_t count = over.batches() * over.queries();
  for (int64_t first = 0; first < count; first += std::ssize(wave)) {
    int64_t taken = std::min(count - first, std::ssize(wave));
    onAllCores(taken, [&](WorkQueue &queue) {
      while (std::optional<int64_t> i = queue.next()) {
        wave[*i].clear();
        addends({(first + *i) / over.queries(), (first + *i) % over.queries()}, wave[*i]);
      }
    });
    for (const std::vector<Addend> &row : std::span(wave).first(taken))
      for (auto [place, value] : row)
        total[place] += value;
  }
  return total;
}

} // namespace

Step makeGradient(mlir::OpResult result, RowProgram &rows) {
  return llvm::TypeSwitch<mlir::Operation *, Step>(result.getOwner())
      .Case<ir::DeltaOp, ir::SinksGradOp, ir::MergeGradOp, ir::GateGradOp, ir::RmsNormGradOp,
            ir::SumOp, ir::ZerosOp>([&](auto op) { return makeStep(op, result, rows); })
      .Case([&](ir::AttendGradOp op) { return makeAttendGradient(op, result, rows); })
      .Case([&](ir::ScoreGradOp op) { return makeScoreGradient(op, result, rows); })
      .Case([&](ir::PoolGradOp op) { return makePoolGradient(op, result, rows); })
      .Default([](mlir::Operation *op) -> Step { cannotInterpret(op); });
}

bool isTotal(mlir::Value result) {
  if (auto score = result.getDefiningOp<ir::ScoreGradOp>(); score && result == score.getDKey())
    return true;
  if (auto pullback = result.getDefiningOp<ir::PullbackOp>())
    return llvm::is_contained(pullback.getDTables(), result);
  if (auto pool = result.getDefiningOp<ir::PoolGradOp>())
    return result == pool.getDBias();
  if (auto norm = result.getDefiningOp<ir::RmsNormGradOp>())
    return result == norm.getDWeight();
  return result.getDefiningOp<ir::SinksGradOp>() != nullptr;
}

Step makeTotal(mlir::Value result, RowProgram &rows, const RowLayout &over, Addends addends) {
  struct Total {
    std::once_flag once;
    std::vector<double> elements;
  };
  return [over, addends = std::move(addends), total = std::make_shared<Total>(),
          layout = rows.environment().layoutOf(result),
          slot = rows.slotOf(result)](Row row, RowValues &values) {
    std::call_once(total->once, [&] {
      total->elements = addUp(layout.batches() * layout.queries() * layout.width(), over, addends);
    });
    std::copy_n(total->elements.begin() +
                    (row.batch * layout.queries() + row.query) * layout.width(),
                layout.width(), values[slot].begin());
  };
}

} // namespace sparse_attn::interpreter
