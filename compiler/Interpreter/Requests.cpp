#include "compiler/Interpreter/Requests.h"

#include "compiler/Views/Lower.h"
#include "support/Floats.h"

namespace sparse_attn::interpreter {

std::optional<Requests> Requests::of(const std::shared_ptr<Session> &session,
                                     const HostProblem &problem) {
  const std::optional<ir::Requests> declared = ir::requestsOf(session->program());
  if (!declared)
    return std::nullopt;
  views::singleOutRequest(session->program());
  Requests requests{session, problem, *declared, {}};
  Bindings &symbols = requests.problem.symbols;
  symbols[ir::hostName(declared->batch)] = symbols.at(declared->batch);
  for (const ir::Length &length : declared->lengths) {
    symbols[ir::hostName(length.name)] = symbols.at(length.name);
    requests.extents.push_back(extentsOf(length, problem));
  }
  return requests;
}

const Extent &Requests::extentOf(const ir::Length &length, int64_t request) const {
  return extents[&length - declared.lengths.data()][request];
}

Storage Requests::storageOf(ir::ViewOp view, int64_t request) const {
  const ir::Length *length = declared.find(view.getAlong().value_or(0));
  return {view, problem, request, length ? &extentOf(*length, request) : nullptr};
}

std::vector<int64_t> Requests::cornerOf(mlir::Value tensor, int64_t request) const {
  const ir::Length *length =
      tensor.getDefiningOp() ? declared.along(ir::tensorInfo(tensor).shape) : nullptr;
  if (!length)
    return {request};
  const int64_t origin = extentOf(*length, request).origin;
  return length->ragged ? std::vector{origin} : std::vector{request, origin};
}

TensorView Requests::partOf(mlir::Value tensor, const TensorView &whole, int64_t request,
                            const Bindings &symbols) const {
  const std::vector<Expr> shape = ir::tensorInfo(tensor).shape;
  TensorView part = whole;
  part.data = addressOf(whole, cornerOf(tensor, request));
  part.rank = int(shape.size());
  std::shift_right(part.strides.begin(), part.strides.end(), part.rank - whole.rank);
  for (auto [axis, size] : llvm::enumerate(shape))
    part.sizes[axis] = size.evaluateInteger(symbols);
  return part;
}

Request::Request(const Requests &all, int64_t number)
    : all(all), number(number), symbols(all.problem.symbols) {
  symbols[std::string(ir::requestName)] = number;
  symbols[all.declared.batch] = int64_t{1};
  for (const ir::Length &length : all.declared.lengths)
    symbols[length.name] = all.extentOf(length, number).length;
}

std::shared_ptr<const Tensor> Request::decode(ir::ViewOp view,
                                              std::optional<ElementType> rounding) const {
  struct Kept {
    std::once_flag once;
    std::vector<double> values;
  };
  const Storage storage = all.storageOf(view, number);
  RowLayout layout;
  for (const Expr &size : ir::tensorInfo(view).shape)
    layout.shape.push_back(size.evaluateInteger(symbols));
  auto rows = std::make_shared<std::vector<Kept>>(storage.rows());
  return std::make_shared<Tensor>(layout, [=](int64_t row) {
    Kept &kept = (*rows)[row];
    std::call_once(kept.once, [&] {
      kept.values.resize(storage.width());
      storage.read(row, kept.values);
      for (double &value : kept.values)
        value = rounding ? roundTo(*rounding, value) : value;
    });
    return kept.values.data();
  });
}

const Tensor &Request::tensor(mlir::Value tensor, ElementType floatType) {
  std::shared_ptr<const Tensor> &known = tensors[tensor];
  if (known)
    return *known;
  if (ir::ViewOp view = ir::viewOf(tensor)) {
    const std::optional<TensorView> slice = all.storageOf(view, number).slice();
    known = slice ? std::make_shared<Tensor>(*slice)
                  : decode(view, view.isQuantised() ? std::optional(floatType) : std::nullopt);
    return *known;
  }
  const TensorView &whole =
      all.problem.inputs[llvm::cast<mlir::BlockArgument>(tensor).getArgNumber()];
  const bool hasBatch = all.declared.isBatch(ir::tensorInfo(tensor).shape[0]);
  known = std::make_shared<Tensor>(hasBatch ? all.partOf(tensor, whole, number, symbols) : whole);
  return *known;
}

const Tensor *Request::codes(mlir::Value keys) {
  ir::ViewOp view = ir::viewOf(keys);
  if (!view || !view.getIndexerFp8())
    return nullptr;
  std::shared_ptr<const Tensor> &known = exact[keys];
  if (!known)
    known = decode(view, std::nullopt);
  return known.get();
}

std::vector<bool> Request::missingKeys(mlir::Value keys) const {
  ir::ViewOp view = ir::viewOf(keys);
  if (!view || !view.getPages())
    return {};
  const Storage storage = all.storageOf(view, number);
  std::vector<bool> missing(storage.rows());
  for (int64_t row = 0; row < storage.rows(); ++row)
    missing[row] = !storage.hasRow(row);
  return missing;
}

void forEachRequest(const ParsedProgram &program, const HostProblem &problem,
                    llvm::function_ref<void(Environment &)> visit) {
  const auto session = std::make_shared<Session>(program);
  const std::optional<Requests> requests = Requests::of(session, problem);
  if (!requests) {
    Environment environment(session, problem);
    return visit(environment);
  }
  for (int64_t number = 0; number < requests->count(); ++number) {
    Request request(*requests, number);
    Environment environment(request);
    visit(environment);
  }
}

} // namespace sparse_attn::interpreter
