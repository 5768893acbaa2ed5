#include "codegen/Codegen.h"
#include "compiler/Context.h"
#include "compiler/Passes.h"
#include "compiler/Pipeline.h"

#include <mlir/Pass/PassInstrumentation.h>

using namespace mlir;

namespace sparse_attn {
namespace {

using Stages = std::vector<std::pair<std::string, std::string>>;

std::string print(Operation *op) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  op->print(stream);
  return text;
}

/// Keeps the IR after each pass. The observer may throw, so it is called outside MLIR.
class StageRecorder : public PassInstrumentation {
public:
  explicit StageRecorder(Stages &stages) : stages(stages) {}
  void runAfterPass(Pass *pass, Operation *op) override {
    stages.emplace_back(pass->getArgument(), print(op));
  }

private:
  Stages &stages;
};

void run(Session &session, const StageObserver &observer,
         function_ref<void(OpPassManager &)> addPasses) {
  Stages stages;
  PassManager passes(&session.context());
  addPasses(passes);
  if (observer)
    passes.addInstrumentation(std::make_unique<StageRecorder>(stages));
  LogicalResult result = passes.run(session.module());
  for (const auto &[name, text] : stages)
    observer(name, text);
  if (failed(result))
    session.fail(ErrorKind::CompileFailed);
}

} // namespace

Plan compileProgram(const ParsedProgram &program, const Specialization &specialization,
                    const StageObserver &observer) {
  Session session(program);
  run(session, observer, [&](OpPassManager &passes) {
    passes.addPass(createSpecializePass(specialization));
    addTilePasses(passes);
  });
  if (observer)
    observer("tile", print(session.module()));
  run(session, observer, addThreadPasses);
  Plan plan = tile::describeLaunches(session.module());
  run(session, observer, addEmitPasses);
  std::optional<std::string> source = tile::printCuda(session.module());
  if (!source)
    session.fail(ErrorKind::CompileFailed);
  plan.source = std::move(*source);
  plan.specialization = specialization;
  plan.remarks = session.remarks();
  return plan;
}

} // namespace sparse_attn
