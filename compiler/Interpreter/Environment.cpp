#include "compiler/Interpreter/Environment.h"

#include "compiler/Interpreter/RowProgram.h"
#include "dialect/SparseAttn/Shapes.h"

namespace sparse_attn::interpreter {

Environment::Environment(const ParsedProgram &parsed, const HostProblem &problem)
    : session(parsed), symbols(problem.symbols) {
  for (mlir::BlockArgument input : program().block().getArguments())
    tensors[input] = std::make_unique<Tensor>(problem.inputs[input.getArgNumber()]);
}

std::vector<int64_t> Environment::shapeOf(mlir::Value tensor) const {
  std::vector<int64_t> shape;
  for (const Expr &size : ir::tensorInfo(tensor).shape)
    shape.push_back(integer(size));
  return shape;
}

const Tensor &Environment::whole(mlir::Value tensor) {
  if (auto known = tensors.find(tensor); known != tensors.end())
    return *known->second;

  RowProgram rows(*this);
  Slot slot = rows.slotOf(tensor);
  std::vector<int64_t> shape = shapeOf(tensor);
  std::vector<double> elements(shape[0] * shape[1] * rows.widthOf(slot));
  rows.runAll(shape[0], shape[1], [&](int64_t number, Row, const RowValues &values) {
    llvm::copy(values[slot], elements.begin() + number * rows.widthOf(slot));
  });
  return *(tensors[tensor] = std::make_unique<Tensor>(shape, std::move(elements)));
}

void cannotInterpret(mlir::Operation *op) {
  throw Failure(ErrorKind::Unsupported,
                "the interpreter cannot run '" + op->getName().getStringRef().str() + "'");
}

} // namespace sparse_attn::interpreter
