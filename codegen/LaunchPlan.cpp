#include "codegen/Arguments.h"
#include "codegen/Codegen.h"
#include "dialect/Tile/EarlyStart.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

ElementType elementTypeOf(Type type) {
  if (type.isInteger())
    return type.isInteger(1) ? ElementType::Bool : ElementType::I32;
  if (type.isF32())
    return ElementType::F32;
  if (isa<Float8E4M3FNType>(type))
    return ElementType::E4M3;
  return type.isBF16() ? ElementType::BF16 : ElementType::F16;
}

void noteTensor(Plan &plan, Plan::Kernel &kernel, TensorOp tensor) {
  std::string name = tensor.getTensorName().str();
  if (tensor.getCleared() && !llvm::is_contained(kernel.clears, name))
    kernel.clears.push_back(name);
  if (!name.starts_with('_') ||
      llvm::any_of(plan.temporaries, [&](const Plan::Temporary &t) { return t.name == name; }))
    return;
  Plan::Temporary temporary{name, elementTypeOf(tensor.getType().getElementType()), {}};
  temporary.shape.resize(tensor.getType().getRank());
  for (int64_t axis = 0; axis < tensor.getType().getRank(); ++axis)
    temporary.shape[tensor.getAxisInMemory(axis)] = tensor.getSize(axis);
  plan.temporaries.push_back(temporary);
}

} // namespace

Plan describeLaunches(ModuleOp module) {
  Plan plan;
  for (RequireOp require : module.getOps<RequireOp>())
    plan.guards.push_back({Expr::parse(require.getCondition()), require.getMessage().str()});
  size_t index = 0;
  for (KernelOp op : module.getOps<KernelOp>()) {
    ArgumentStruct arguments(op);
    Plan::Kernel kernel;
    kernel.name = kernelName(index++);
    kernel.schedule = op.getTitle();
    kernel.tuned = op.getScheduleAttr() && op.getScheduleAttr().getKind() != ScheduleKind::Portable;
    kernel.threads = static_cast<int>(op.getWarps() * warpSize);
    kernel.sharedBytes = static_cast<int>(op.getSharedBytes().value_or(0));
    kernel.startsEarly = startsEarly(op);
    kernel.blocks = Expr::parse(op.getBlocks());
    kernel.argumentBytes = arguments.bytes();
    kernel.arguments = arguments.arguments();
    op.walk([&](TensorOp tensor) { noteTensor(plan, kernel, tensor); });

    if (plan.stages.empty() || !op.getFollows())
      plan.stages.push_back({Expr::parse(op.getRounds()), {}});
    plan.stages.back().kernels.push_back(kernel);
  }
  return plan;
}

} // namespace sparse_attn::tile
