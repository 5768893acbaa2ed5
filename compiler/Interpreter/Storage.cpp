#include "compiler/Interpreter/Storage.h"

#include "support/Floats.h"

namespace sparse_attn::interpreter {
namespace {

constexpr int64_t scaleBytes = 4;

const TensorView &inputOf(mlir::Value input, const HostProblem &problem) {
  return problem.inputs[llvm::cast<mlir::BlockArgument>(input).getArgNumber()];
}

int64_t integerAt(const TensorView &tensor, std::initializer_list<int64_t> index) {
  return int64_t(loadElement(tensor, Index(index)));
}

} // namespace

std::vector<Extent> extentsOf(const ir::Length &length, const HostProblem &problem) {
  auto number = [&](const Expr &expr) { return expr.evaluateInteger(problem.symbols); };
  const int64_t longest = number(Expr::name(length.name));
  std::vector<Extent> extents;
  if (ir::RaggedOp op = length.ragged) {
    const TensorView &offsets = inputOf(op.getOffsets(), problem);
    const int64_t rows = number(op.getRows());
    for (int64_t i = 0, start = 0; i + 1 < offsets.sizes[0]; ++i) {
      const int64_t begin = integerAt(offsets, {i}), end = integerAt(offsets, {i + 1});
      start = begin <= rows ? std::max(start, begin) : start;
      const bool isGood = begin == start && end >= start && end <= rows && end - start <= longest;
      extents.push_back({start, isGood ? end - start : 0, !isGood, false});
    }
    return extents;
  }
  ir::LengthsOp op = length.padded;
  const TensorView &lengths = inputOf(op.getLengths(), problem);
  const int64_t plus = number(op.getPlus().value_or(0));
  const int64_t least = std::max<int64_t>(number(op.getLeast().value_or(0)), 0);
  for (int64_t i = 0; i < lengths.sizes[0]; ++i) {
    const int64_t given = integerAt(lengths, {i}) + plus;
    const bool isBad = given < least || given > longest;
    const int64_t own = isBad ? 0 : given;
    extents.push_back({op.getLeft() ? longest - own : 0, own, isBad, given > longest});
  }
  return extents;
}

Storage::Storage(ir::ViewOp view, const HostProblem &problem, int64_t request, const Extent *extent)
    : stored(inputOf(view.getStored(), problem)), isIndexer(view.getIndexerFp8()),
      request(request) {
  auto number = [&](const Expr &expr) { return expr.evaluateInteger(problem.symbols); };
  const std::vector<Expr> shape = ir::tensorInfo(view).shape;
  isRagged = !isIndexer && std::ssize(shape) > stored.rank;
  const int64_t stride = number(view.getStride().value_or(1));
  origin = extent ? extent->origin / stride : 0;
  rowCount = extent ? extent->length / stride : stored.sizes[1];
  for (const Expr &size : llvm::drop_begin(shape, 2))
    heads *= std::exchange(channels, number(size));
  if (view.getPages()) {
    table = inputOf(view.getPages(), problem);
    page = number(ir::pageSizeOf(view, ir::tensorInfo(view.getStored()).shape));
  }
  if (view.getScale())
    scales = inputOf(view.getScale(), problem);
  if (view.hasRecords()) {
    group = isIndexer ? channels : ir::ViewOp::latentGroup;
    codes = channels / group * group;
  }
}

std::optional<TensorView> Storage::slice() const {
  if (table || scales || group != 0)
    return std::nullopt;
  TensorView rows = stored;
  if (isRagged) {
    std::shift_right(rows.sizes.begin(), rows.sizes.end(), 1);
    std::shift_right(rows.strides.begin(), rows.strides.end(), 1);
    rows.strides[0] = 0;
    ++rows.rank;
  }
  rows.data = addressOf(rows, std::array{request, origin});
  rows.sizes[0] = 1;
  rows.sizes[1] = rowCount;
  return rows;
}

int64_t Storage::pageOf(int64_t row) const {
  return integerAt(table.value(), {request, row / page});
}

bool Storage::hasRow(int64_t row) const {
  return !table || (pageOf(row) >= 0 && pageOf(row) < stored.sizes[0]);
}

ElementType Storage::typeOf(int64_t number) const {
  if (group == 0)
    return stored.type;
  return number % channels < codes ? ElementType::E4M3 : ElementType::BF16;
}

Storage::Element Storage::elementAt(int64_t row, int64_t number) const {
  const int64_t channel = number % channels;
  std::array<int64_t, TensorView::maxRank> index{request, origin + row};
  if (table)
    index = {pageOf(row), row % page};
  else if (isRagged)
    index = {origin + row};
  if (isIndexer) {
    std::byte *start = addressOf(stored, Index(index).first(1));
    return {start + index[1] * channels + channel, ElementType::E4M3,
            start + page * channels + index[1] * scaleBytes};
  }
  const int rowAxes = isRagged ? 1 : 2;
  int64_t head = number / channels;
  for (int axis = stored.rank - 2; axis >= rowAxes; head /= stored.sizes[axis--])
    index[axis] = head % stored.sizes[axis];
  if (group != 0) {
    std::byte *start = addressOf(stored, Index(index).first(stored.rank));
    if (channel < codes)
      return {start + channel, ElementType::E4M3, start + codes + channel / group * scaleBytes};
    return {start + codes + codes / group * scaleBytes + (channel - codes) * 2, ElementType::BF16};
  }
  if (stored.rank > rowAxes)
    index[stored.rank - 1] = channel;
  Element element{addressOf(stored, Index(index).first(stored.rank)), stored.type};
  if (scales)
    element.scale = scales->rank == 1 && scales->sizes[0] == 1
                        ? static_cast<std::byte *>(scales->data)
                        : addressOf(*scales, Index(index).subspan(rowAxes, scales->rank));
  return element;
}

void Storage::read(int64_t row, std::span<double> values) const {
  if (!hasRow(row)) {
    llvm::fill(values, 0);
    return;
  }
  for (int64_t i = 0; i < width(); ++i) {
    const Element element = elementAt(row, i);
    values[i] = loadElement(element.address, element.type);
    if (element.scale)
      values[i] = float(values[i] * loadElement(element.scale, ElementType::F32));
  }
}

std::vector<float> Storage::scalesFor(std::span<const double> values) const {
  std::vector<float> result(values.size(), 1);
  for (int64_t i = 0; i < width(); ++i) {
    if (scales) {
      const bool isOne = scales->rank == 1 && scales->sizes[0] == 1;
      const std::array index{i / channels, isOne ? 0 : i % channels};
      result[i] = float(loadElement(*scales, Index(index).last(scales->rank)));
    } else if (group != 0 && i % channels < codes && i % channels % group == 0) {
      float largest = 1e-4F;
      for (const double value : values.subspan(i, group))
        largest = std::max(largest, float(std::abs(value)));
      std::fill_n(result.begin() + i, group, largest / 448);
    }
  }
  return result;
}

void Storage::write(int64_t row, std::span<const double> values) const {
  const std::vector<float> factors = scalesFor(values);
  for (int64_t i = 0; i < width(); ++i) {
    const Element element = elementAt(row, i);
    storeElement(element.address, element.type, float(values[i]) / factors[i]);
    if (element.scale && group != 0)
      storeElement(element.scale, ElementType::F32, factors[i]);
  }
}

void Storage::quantise(std::span<double> values) const {
  const std::vector<float> factors = scalesFor(values);
  for (int64_t i = 0; i < width(); ++i)
    values[i] = float(roundTo(typeOf(i), float(values[i]) / factors[i]) * factors[i]);
}

} // namespace sparse_attn::interpreter
