#include "compiler/Interpreter/Survey.h"

#include "compiler/Interpreter/Cost.h"
#include "compiler/Interpreter/Patterns.h"
#include "compiler/Interpreter/Requests.h"
#include "compiler/Interpreter/Tally.h"
#include "dialect/SparseAttn/Shapes.h"

#include <fmt/format.h>

namespace sparse_attn {
namespace {

using namespace interpreter;

class Surveyor {
public:
  Surveyor(Environment &environment, int64_t batch, int64_t head)
      : environment(environment), batch(batch), head(head) {}

  void addAttend(ir::AttendOp op, std::span<const AttendSchedule> all) {
    auto place = op.getLoc()->findInstanceOf<mlir::FileLineColLoc>();
    std::vector<AttendSchedule> own;
    llvm::copy_if(all, std::back_inserter(own), [&](const AttendSchedule &schedule) {
      return place && schedule.line == place.getLine() && schedule.column == place.getColumn();
    });
    if (own.empty())
      return;
    for (auto [number, source] : llvm::enumerate(ir::sourcesOf(op))) {
      Survey survey;
      survey.title = fmt::format("the {}attend on line {}", number ? "second source of the " : "",
                                 place.getLine());
      survey.schedule = own[std::min(number, own.size() - 1)];
      add(survey, source.pattern, Pattern::sizesOf(op, source.key, environment));
    }
  }

  void addList(ir::ListOp op, const std::string &name) {
    ir::ListedSelection listed = ir::matchList(op).value();
    Pattern::Sizes sizes = Pattern::sizesOf(SelectionLayout(listed.selection, environment));
    if (listed.expanded) {
      sizes.keys = sizes.tokens;
      sizes.stride = 1;
    }
    Survey survey;
    survey.title = "the list " + name;
    add(survey, op.getPattern(), sizes);
  }

  std::vector<Survey> surveys;

private:
  static void requireIndex(std::string_view what, int64_t index, int64_t count,
                           const Survey &survey) {
    if (index >= count)
      throw Failure(ErrorKind::InvalidArgument,
                    fmt::format("there is no {} {}: {} has {}", what, index, survey.title, count));
  }

  void add(Survey survey, mlir::Value keys, const Pattern::Sizes &sizes) {
    requireIndex("batch", batch, sizes.batches, survey);
    requireIndex("head", head, sizes.heads, survey);
    survey.queries = sizes.queries;
    survey.keys = sizes.keys;
    survey.stride = sizes.stride;
    if (sizes.queries > 0 && sizes.keys > 0) {
      RowProgram steps(environment);
      Pattern pattern(keys, sizes, steps);
      Tally tally(survey, affordableQueries(environment, keys, sizes.keys));
      std::vector<Row> rows;
      for (int64_t query : tally.sample())
        rows.push_back({batch, query});
      std::mutex mutex;
      steps.run(rows, [&](int64_t, Row row, const RowValues &values) {
        Query query = pattern.queryAt(row, head, values);
        KeySet kept = pattern.keySetOf(query);
        std::scoped_lock lock(mutex);
        tally.add(query, kept);
      });
      tally.finish();
    }
    surveys.push_back(std::move(survey));
  }

  Environment &environment;
  int64_t batch, head;
};

} // namespace

std::vector<bool> inputsOfPatterns(const ParsedProgram &program) {
  Session session(program);
  mlir::Block &block = session.program().block();
  std::vector<mlir::Value> patterns;
  for (mlir::Operation &op : block)
    if (op.getNumResults() == 1 && llvm::isa<ir::PatternType>(op.getResult(0).getType()))
      patterns.push_back(op.getResult(0));
  llvm::SetVector<mlir::Value> read = dependenciesOf(patterns);
  std::vector<bool> wanted;
  for (mlir::Value input : block.getArguments())
    wanted.push_back(read.contains(input) ||
                     llvm::any_of(input.getUsers(), llvm::IsaPred<ir::RaggedOp, ir::LengthsOp>));
  return wanted;
}

std::vector<Survey> surveyPatterns(const ParsedProgram &program, const HostProblem &problem,
                                   std::span<const AttendSchedule> schedules, int64_t batch,
                                   int64_t head) {
  const auto session = std::make_shared<Session>(program);
  const std::optional<Requests> requests = Requests::of(session, problem);
  if (requests && batch >= requests->count())
    throw Failure(
        ErrorKind::InvalidArgument,
        fmt::format("there is no request {}: the batch has {}", batch, requests->count()));
  std::optional<Request> request;
  Environment environment =
      requests ? Environment(request.emplace(*requests, batch)) : Environment(session, problem);
  Surveyor surveyor(environment, requests ? 0 : batch, head);
  mlir::Block &block = environment.program().block();
  for (auto attend : block.getOps<ir::AttendOp>())
    surveyor.addAttend(attend, schedules);
  if (surveyor.surveys.empty())
    for (auto list : block.getOps<ir::ListOp>())
      if (std::optional<std::string> name = ir::externalName(list.getIndices()))
        surveyor.addList(list, *name);
  if (surveyor.surveys.empty())
    throw Failure(ErrorKind::InvalidArgument,
                  fmt::format("{} has no pattern to show: it neither attends nor returns a list",
                              program.signature.name));
  return std::move(surveyor.surveys);
}

} // namespace sparse_attn
