#include "tests/simulator/tests/InternalProgram.h"

#include "codegen/Codegen.h"
#include "compiler/Context.h"
#include "compiler/Pipeline.h"
#include "dialect/SparseAttn/Shapes.h"

#include <fmt/format.h>
#include <mlir/Pass/PassManager.h>

namespace sparse_attn::simulator {

InternalProgram::InternalProgram(std::string_view declarations, std::string_view body) {
  parsed.fileName = "internal.mlir";
  parsed.text = fmt::format(
      R"(sparse_attn.program @internal version 1 {}
        specialized<arch = "sm_80", dtype = "f32", symbols = {{}}, buckets = {{}}, alignment = {{}}> {{
        {}
      }})",
      declarations, body);
  parsed.signature = ir::signatureOf(Session(parsed).program());
}

Plan InternalProgram::compile(const Call &call) const {
  Session session(parsed);
  auto run = [&](void (*addPasses)(mlir::OpPassManager &)) {
    mlir::PassManager passes(&session.context());
    addPasses(passes);
    if (mlir::failed(passes.run(session.module())))
      session.fail(ErrorKind::CompileFailed);
  };
  const Specialization specialization = call.specialization();
  session.program().setSpecializedAttr(
      ir::SpecializationAttr::from(&session.context(), specialization));
  run(addTilePasses);
  run(addThreadPasses);
  Plan plan = tile::describeLaunches(session.module());
  run(addEmitPasses);
  std::optional<std::string> source = tile::printCuda(session.module());
  if (!source)
    session.fail(ErrorKind::CompileFailed);
  plan.source = std::move(*source);
  plan.specialization = specialization;
  return plan;
}

} // namespace sparse_attn::simulator
