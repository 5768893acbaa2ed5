#include "compiler/ScheduleChoice.h"
#include "compiler/Tiling/Loss/Loss.h"
#include "compiler/Tiling/Score.h"
#include "compiler/Tiling/Views/Storage.h"
#include "compiler/Tiling/Views/Views.h"
#include "dialect/SparseAttn/Views.h"

using namespace mlir;

namespace sparse_attn::tile {
#define GEN_PASS_DEF_CHOOSESCHEDULEPASS
#include "compiler/TilePasses.h.inc"

namespace {

Choice chooseForScore(ir::ScoreOp score, StringRef arch) {
  ScoreProblem problem(score);
  int64_t budget = sharedMemoryLimit(arch) - reservedBytes;
  Choice choice{
      .kind = ScheduleKind::Streaming, .heads = powerOfTwoFrom(problem.groupHeads), .keys = 128};
  int64_t bytes = problem.multipliesFp8(choice.kind) ? 1 : bytesOf(problem.element);
  choice.depth = roundUp(problem.depth, bytes == 1 ? 32 : 16);
  auto tileBytes = [&](int64_t rows) { return rows * roundUp(choice.depth * bytes, slabBytes); };
  // A thread holds half of the product's columns, and the weights of a quarter.
  int64_t columns = tileBytes(256) <= budget / 3 ? 256 : 128;
  choice.queries = std::clamp<int64_t>(columns / choice.heads, 2, 64);
  int64_t queryBytes = tileBytes(choice.heads * choice.queries);
  choice.queryStages = budget - 2 * queryBytes >= 3 * tileBytes(choice.keys) ? 2 : 1;
  choice.stages =
      std::min<int64_t>((budget - choice.queryStages * queryBytes) / tileBytes(choice.keys), 4);

  std::string obstacle = hopperObstacle(arch, problem.element, {score.getQuery(), score.getKey()});
  if (obstacle.empty())
    obstacle = storageObstacle(score.getKey(), choice.keys, problem.hasCodes && bytes == 1);
  if (obstacle.empty() && choice.stages < 2)
    obstacle = "two tiles of keys and one of queries do not fit in shared memory";
  if (obstacle.empty())
    return choice;

  score.emitRemark("using the portable schedule for scores: ") << obstacle;
  bytes = bytesOf(problem.element);
  choice = {.queries = std::clamp<int64_t>(128 / choice.heads, 2, 64),
            .heads = choice.heads,
            .keys = 64,
            .depth = roundUp(problem.depth, 16),
            .stages = 1};
  if (tileBytes(choice.heads * choice.queries + choice.keys) > budget)
    choice.depth = 2 * slabBytes / bytes;
  return choice;
}

class ForwardChooser {
public:
  ForwardChooser(ir::AttendOp attend, StringRef arch)
      : problem(attend), attend(attend), arch(arch),
        budget(sharedMemoryLimit(arch) - reservedBytes) {}

  Choice choose() {
    bool gathers = problem.listed || problem.depth > 256 || problem.values > 256;
    std::string obstacle = hopperObstacle(arch, problem.element, operands());
    if (obstacle.empty() && gathers)
      obstacle = gatherObstacle();
    for (Value rows : {attend.getKey(), attend.getValue()})
      if (obstacle.empty() && !gathers)
        obstacle = storageObstacle(rows, queryMajor().keys);
    if (problem.listed && !sharePages(ir::viewOf(attend.getKey()), ir::viewOf(attend.getValue())))
      return portable("the faster schedules need keys and values on the same pages");
    if (!obstacle.empty() && suitsFewRows())
      return fewRows();
    if (!obstacle.empty())
      return portable(obstacle);
    return gathers ? gatherPipeline() : queryMajor();
  }

private:
  int64_t tileBytes(int64_t rows, int64_t columns) const {
    return rows * roundUp(columns * bytesOf(problem.element), slabBytes);
  }
  Values operands() { return {attend.getQuery(), attend.getKey(), attend.getValue()}; }
  bool hasRegions() { return !attend.getScore().empty() || problem.hasLeftover; }

  bool suitsFewRows() {
    return problem.listed && problem.depth <= 256 && problem.values <= 256 &&
           hopperObstacle(arch, problem.element, operands()).empty();
  }

  std::string gatherObstacle() {
    std::string subject = "head sizes above 256";
    if (attend.getKey() != attend.getValue())
      return subject + " have a faster schedule only in latent attention";
    if (problem.values % 128 != 0 || problem.values > 512 || problem.depth > problem.values + 64)
      return subject + " have a faster schedule only for values 128, 256, 384 or 512 wide, with at "
                       "most 64 more key channels";
    if (problem.ranged && problem.hasLeftover)
      return subject + " have a faster schedule only for lists and plain ranges";
    return "";
  }

  Choice queryMajor() {
    constexpr int64_t rows = 128;
    Choice choice{.kind = ScheduleKind::QueryMajor,
                  .depth = roundUp(problem.depth, 16),
                  .values = roundUp(problem.values, 32)};
    packRows(choice, problem, rows);
    // A thread holds the output, one tile of scores and one of weights; regions need room too.
    int64_t registers = hasRegions() ? 176 : 192;
    auto spare = [&](int64_t keys) {
      return budget - tileBytes(rows, choice.depth) -
             choice.stages * (tileBytes(keys, choice.depth) + tileBytes(keys, choice.values));
    };
    choice.keys = 128;
    // Block tables mostly have sides that are powers of two.
    while (choice.values / 2 + choice.keys * 3 / 4 > registers || spare(choice.keys) < 0)
      choice.keys -= problem.hasLeftover ? choice.keys / 2 : 16;

    // The loaders need registers to find a request's keys, and most for a tile of several pages.
    bool spansPages = tileGrain(attend.getKey(), choice.keys) % choice.keys > 1;
    choice.tight = (!attend.getScore().empty() && !ir::viewOf(attend.getKey())) ||
                   (problem.hasLeftover && choice.values > 128 && !spansPages);
    int64_t left = spare(choice.keys);
    if (left >= tileBytes(rows, choice.depth)) {
      choice.queryStages = 2;
      left -= tileBytes(rows, choice.depth);
    }
    choice.stagedOutput = left >= tileBytes(rows, choice.values);
    return choice;
  }

  Choice gatherPipeline() {
    // The scorer's 168 registers hold 432 channels of the queries, which makes room for a third
    // buffer of keys. Regions need some of those registers.
    // So does a gather that dequantises.
    ir::ViewOp view = ir::viewOf(attend.getKey());
    bool converts = view && view.isQuantised();
    int64_t resident =
        std::min<int64_t>(problem.values, hasRegions() ? 256 : (converts ? 304 : 432));
    Choice choice{.kind = ScheduleKind::GatherPipeline,
                  .heads = 64,
                  .keys = 64,
                  .depth = roundUp(problem.depth, 64),
                  .values = problem.values,
                  .stages = 3,
                  .resident = resident,
                  .tight = converts && hasRegions()};
    int64_t rest = choice.heads * (choice.depth - resident) * bytesOf(problem.element);
    if (converts ||
        choice.stages * tileBytes(64, choice.values) + 2 * tileBytes(64, 64) + rest > budget)
      choice.stages = 2;
    return choice;
  }

  Choice fewRows() {
    Choice choice{.kind = ScheduleKind::FewRows,
                  .heads = std::clamp<int64_t>(powerOfTwoFrom(problem.sharingHeads), warpRows, 64),
                  .keys = 32,
                  .depth = roundUp(problem.depth, 16),
                  .values = roundUp(problem.values, 32)};
    int64_t bytes = tileBytes(choice.heads, choice.depth) +
                    choice.stages * (tileBytes(choice.keys, choice.depth) +
                                     tileBytes(choice.keys, choice.values));
    choice.occupancy =
        fewRowsOccupancy(choice, budget, bytes, choice.values / 2 + (hasRegions() ? 160 : 104));
    return choice;
  }

  Choice portable(const std::string &obstacle) {
    attend.emitRemark("using the portable schedule: ") << obstacle;
    bool isFloat = problem.element.isF32();
    int64_t parts = llvm::divideCeilSigned(problem.values, isFloat ? 128 : 256);
    Choice choice{.depth = roundUp(problem.depth, 16),
                  .values = roundUp(llvm::divideCeilSigned(problem.values, parts), 32)};
    choice.keys = problem.listed || isFloat || choice.values > 128 ? 32 : 64;
    if (problem.listed)
      choice.heads = std::clamp<int64_t>(powerOfTwoFrom(problem.sharingHeads), 16, 64);
    else
      packRows(choice, problem, 64);
    auto bytes = [&] {
      return tileBytes(choice.queries * choice.heads + choice.keys, choice.depth) +
             tileBytes(choice.keys, choice.values);
    };
    if (bytes() > budget) {
      choice.depth = 128;
      choice.stages = 1;
    }
    return choice;
  }

  Problem problem;
  ir::AttendOp attend;
  StringRef arch;
  int64_t budget;
};

LogicalResult chooseFor(ir::ProgramOp program) {
  auto isPlanned = [](ir::AttentionOp attend) {
    return attend.getPattern() &&
           isa<ir::RangedOp, ir::ListedOp>(attend.getPattern().getDefiningOp());
  };
  if (!program.getSpecializedAttr() || !llvm::all_of(program.getOps<ir::AttentionOp>(), isPlanned))
    return program.emitOpError(
        "must pass sparse-attn-specialize and sparse-attn-plan-iteration first");
  std::string arch = program.specialization().arch;
  for (auto score : program.getOps<ir::ScoreOp>())
    (takesLossKernels(score) ? chooseForListedScore(score) : chooseForScore(score, arch))
        .attachTo(score);
  for (auto gradient : program.getOps<ir::ScoreGradOp>())
    chooseForScoreGradient(gradient).attachTo(gradient);
  for (auto attend : program.getOps<ir::AttendOp>())
    ForwardChooser(attend, arch).choose().attachTo(attend);
  for (auto gradient : program.getOps<ir::AttendGradOp>())
    chooseGradientSchedules(gradient, arch);
  return success();
}

struct ChooseSchedulePass : impl::ChooseSchedulePassBase<ChooseSchedulePass> {
  void runOnOperation() override {
    for (auto program : getOperation().getOps<ir::ProgramOp>())
      if (failed(chooseFor(program)))
        signalPassFailure();
  }
};

} // namespace
} // namespace sparse_attn::tile
