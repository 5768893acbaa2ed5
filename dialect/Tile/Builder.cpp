#include "dialect/Tile/Builder.h"

#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace sparse_attn::tile {
namespace {

template <typename Op, typename... Arguments>
Val folded(Builder &b, Arguments... arguments) {
  return b(b.createOrFold<Op>(arguments...));
}

bool isReal(Val value) { return isa<FloatType>(value.getType()); }

template <typename IntegerOp, typename FloatOp>
Val arithmetic(Val a, Val b) {
  if (isReal(a))
    return folded<FloatOp>(a.builder(), a, b);
  return folded<IntegerOp>(a.builder(), a, b, arith::IntegerOverflowFlags::nsw);
}

Val compare(Val a, Val b, arith::CmpIPredicate integers, arith::CmpFPredicate reals) {
  if (isReal(a))
    return folded<arith::CmpFOp>(a.builder(), reals, a, b);
  return folded<arith::CmpIOp>(a.builder(), integers, a, b);
}

std::optional<int64_t> exactLog2(Val value) {
  std::optional<int64_t> number = value.constant();
  if (!number || *number <= 0 || !llvm::isPowerOf2_64(*number))
    return std::nullopt;
  return llvm::Log2_64(*number);
}

/// How many of `count` neighbours one access can take.
int64_t accessLength(Value tensor, int64_t count) {
  auto op = tensor.getDefiningOp<TensorOp>();
  Type element = op.getType().getElementType();
  if (op.getStrides() != Strides::Vectorised || element.isInteger(1) ||
      count * bytesOf(element) < 4)
    return 1;
  return std::min(count, pieceBytes / bytesOf(element));
}

Values shifted(Builder &b, ValueRange indices, int64_t offset) {
  Values result(indices);
  result.back() = b(result.back()) + offset;
  return result;
}

} // namespace

std::optional<int64_t> Val::constant() const {
  APInt bits;
  if (matchPattern(*this, m_ConstantInt(&bits)))
    return bits.getSExtValue();
  return std::nullopt;
}

Val Val::like(double number) const {
  if (isReal(*this))
    return owner->f32(number);
  return owner->make<arith::ConstantIntOp>(getType(), static_cast<int64_t>(number));
}

Val Val::wide() const { return folded<arith::ExtSIOp>(*owner, owner->getI64Type(), *this); }
Val Val::wideUnsigned() const { return folded<arith::ExtUIOp>(*owner, owner->getI64Type(), *this); }
Val Val::word() const {
  if (getType().isInteger(1))
    return folded<arith::ExtUIOp>(*owner, owner->getI32Type(), *this);
  return folded<arith::TruncIOp>(*owner, owner->getI32Type(), *this);
}

Val operator+(Val a, Val b) { return arithmetic<arith::AddIOp, arith::AddFOp>(a, b); }
Val operator-(Val a, Val b) { return arithmetic<arith::SubIOp, arith::SubFOp>(a, b); }
Val operator*(Val a, Val b) { return arithmetic<arith::MulIOp, arith::MulFOp>(a, b); }
Val operator/(Val a, Val b) {
  if (isReal(a))
    return folded<arith::DivFOp>(a.builder(), a, b);
  if (std::optional<int64_t> shift = exactLog2(b))
    return a >> *shift;
  return folded<arith::DivUIOp>(a.builder(), a, b);
}
Val operator%(Val a, Val b) {
  if (exactLog2(b))
    return a & (b - 1);
  return folded<arith::RemUIOp>(a.builder(), a, b);
}
Val operator&(Val a, Val b) { return folded<arith::AndIOp>(a.builder(), a, b); }
Val operator|(Val a, Val b) { return folded<arith::OrIOp>(a.builder(), a, b); }
Val operator^(Val a, Val b) { return folded<arith::XOrIOp>(a.builder(), a, b); }
Val operator<<(Val a, Val b) { return folded<arith::ShLIOp>(a.builder(), a, b); }
Val operator>>(Val a, Val b) { return folded<arith::ShRSIOp>(a.builder(), a, b); }
Val operator~(Val a) { return a ^ (a.getType().isInteger(1) ? a.builder().i1(true) : a.like(-1)); }

Val operator<(Val a, Val b) {
  return compare(a, b, arith::CmpIPredicate::slt, arith::CmpFPredicate::OLT);
}
Val operator<=(Val a, Val b) {
  return compare(a, b, arith::CmpIPredicate::sle, arith::CmpFPredicate::OLE);
}
Val operator>(Val a, Val b) { return b < a; }
Val operator>=(Val a, Val b) { return b <= a; }
Val equal(Val a, Val b) {
  return compare(a, b, arith::CmpIPredicate::eq, arith::CmpFPredicate::OEQ);
}
Val differs(Val a, Val b) {
  return compare(a, b, arith::CmpIPredicate::ne, arith::CmpFPredicate::UNE);
}
Val within(Val a, Val b) {
  return folded<arith::CmpIOp>(a.builder(), arith::CmpIPredicate::ult, a, b);
}
Val minimum(Val a, Val b) {
  return isReal(a) ? folded<arith::MinNumFOp>(a.builder(), a, b)
                   : folded<arith::MinSIOp>(a.builder(), a, b);
}
Val maximum(Val a, Val b) {
  return isReal(a) ? folded<arith::MaxNumFOp>(a.builder(), a, b)
                   : folded<arith::MaxSIOp>(a.builder(), a, b);
}
Val select(Val condition, Val a, Val b) {
  return folded<arith::SelectOp>(a.builder(), condition, a, b);
}
Val fused(Val a, Val b, Val addend) { return a.builder().make<math::FmaOp>(a, b, addend); }

Vals Builder::operator()(ValueRange values) {
  return llvm::map_to_vector(values, [&](Value value) { return (*this)(value); });
}

Val Builder::i1(bool value) { return make<arith::ConstantOp>(getBoolAttr(value)); }
Val Builder::i32(int64_t value) { return make<arith::ConstantIntOp>(value, 32); }
Val Builder::i64(int64_t value) { return make<arith::ConstantIntOp>(value, 64); }
Val Builder::f32(double value) {
  return make<arith::ConstantOp>(getF32FloatAttr(static_cast<float>(value)));
}

Val Builder::scalar(const Expr &value, Type type) {
  type = type ? type : getI32Type();
  if (std::optional<Number> number = value.constant(); number && type.isF32())
    return f32(toDouble(*number));
  std::optional<int64_t> integer = value.constantInteger();
  if (integer && llvm::isIntN(type.getIntOrFloatBitWidth(), *integer))
    return make<arith::ConstantIntOp>(type, *integer);
  return make<ScalarOp>(type, value.str());
}

std::pair<Val, Val> Builder::divide(Val dividend, const Expr &divisor) {
  Expr positive = max(divisor, 1);
  if (positive.constant())
    return {dividend / scalar(positive), dividend % scalar(positive)};
  // With 2^s >= 2^31 * d, multiplying by ceil(2^s / d) is exact for every dividend up to 2^31.
  Expr shift = Expr::apply(Expr::Kind::CeilLog2, {positive}) + 31;
  // The multiplier is below 2^32; the mask says so.
  Val multiplier = scalar(ceilDiv(Expr::apply(Expr::Kind::Pow2, {shift}), positive), getI64Type()) &
                   i64(std::numeric_limits<uint32_t>::max());
  Val quotient = ((dividend.wideUnsigned() * multiplier) >> scalar(shift).wideUnsigned()).word();
  Val product = make<arith::MulIOp>(quotient, scalar(positive, getI64Type()).word());
  return {quotient, make<arith::SubIOp>(dividend, product)};
}

Value Builder::tensor(StringRef name, Type element, ArrayRef<Expr> sizes, Strides strides,
                      bool cleared) {
  SmallVector<int64_t> shape;
  SmallVector<Attribute> texts;
  for (const Expr &size : sizes) {
    int64_t known = size.constantInteger().value_or(-1);
    shape.push_back(known < 0 ? ShapedType::kDynamic : known);
    texts.push_back(getStringAttr(size.str()));
  }
  return make<TensorOp>(MemRefType::get(shape, element), name, getArrayAttr(texts), strides,
                        cleared, DenseI64ArrayAttr());
}

Value Builder::permuted(Value tensor, ArrayRef<int64_t> axes) {
  auto source = tensor.getDefiningOp<TensorOp>();
  auto sizes = llvm::map_to_vector(axes, [&](int64_t axis) { return source.getSize(axis); });
  Value view = this->tensor(source.getTensorName(), source.getType().getElementType(), sizes,
                            source.getStrides());
  view.getDefiningOp<TensorOp>().setAxes(axes);
  return view;
}

Val Builder::read(Value tensor, ValueRange indices, Val otherwise, Val condition) {
  return make<ReadOp>(otherwise.getType(), tensor, indices, condition ? condition : i1(true),
                      otherwise);
}

void Builder::write(Val value, Value tensor, ValueRange indices, Val condition) {
  add<WriteOp>(value, tensor, indices, condition ? condition : i1(true));
}

Vals Builder::readVector(Value tensor, ValueRange indices, int64_t count, Val condition) {
  Type element = cast<MemRefType>(tensor.getType()).getElementType();
  Type type = isa<FloatType>(element) || element.isInteger(8) ? getF32Type() : element;
  int64_t length = accessLength(tensor, count);
  condition = condition ? condition : i1(true);
  Vals values;
  for (int64_t i = 0; i < count; i += length) {
    Values place = shifted(*this, indices, i);
    if (length == 1)
      values.push_back(read(tensor, place, make<arith::ConstantOp>(getZeroAttr(type)), condition));
    else
      values.append(
          (*this)(add<ReadVectorOp>(SmallVector<Type>(length, type), tensor, place, condition)
                      .getResults()));
  }
  return values;
}

void Builder::writeVector(ArrayRef<Val> values, Value tensor, ValueRange indices, Val condition) {
  int64_t length = accessLength(tensor, std::ssize(values));
  condition = condition ? condition : i1(true);
  for (int64_t i = 0; i < std::ssize(values); i += length) {
    Values place = shifted(*this, indices, i);
    if (length == 1)
      write(values[i], tensor, place, condition);
    else
      add<WriteVectorOp>(llvm::to_vector_of<Value>(values.slice(i, length)), tensor, place,
                         condition);
  }
}

Vals Builder::loop(Val begin, Val end, Val step, ValueRange initial, Body<Values(Val, Vals)> body,
                   int64_t unroll) {
  auto op =
      add<scf::ForOp>(begin, end, step, initial, [](OpBuilder &, Location, Value, ValueRange) {});
  op->setAttr(unrollAttrName, getI64IntegerAttr(unroll));
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  add<scf::YieldOp>(body((*this)(op.getInductionVar()), (*this)(op.getRegionIterArgs())));
  return (*this)(op.getResults());
}

void Builder::loop(Val begin, Val end, Val step, Body<void(Val)> body, int64_t unroll) {
  auto withoutState = [&](Val counter, const Vals &) {
    body(counter);
    return Values{};
  };
  loop(begin, end, step, {}, withoutState, unroll);
}

void Builder::unrolled(int64_t count, Body<void(Val)> body) {
  if (count == 1)
    body(i32(0));
  else if (count > 1)
    loop(i32(0), i32(count), i32(1), body, 0);
}

Vals Builder::repeat(ValueRange initial, Body<Values(Vals)> test, Body<Values(Vals)> body) {
  // The result types are known only once `test` has run, so its region is built first.
  Region before;
  Values passed;
  {
    InsertionGuard guard(*this);
    Block *block = createBlock(&before, {}, initial.getTypes(),
                               SmallVector<Location>(initial.size(), getLoc()));
    passed = test((*this)(block->getArguments()));
    add<scf::ConditionOp>(passed.front(), ValueRange(passed).drop_front());
  }
  SmallVector<Type> types(ValueRange(passed).drop_front().getTypes());
  auto op = add<scf::WhileOp>(types, initial);
  op.getBefore().takeBody(before);
  InsertionGuard guard(*this);
  Block *block =
      createBlock(&op.getAfter(), {}, types, SmallVector<Location>(types.size(), getLoc()));
  add<scf::YieldOp>(body((*this)(block->getArguments())));
  return (*this)(op.getResults());
}

void Builder::when(Val condition, Body<void()> then, Body<void()> otherwise) {
  auto op = add<scf::IfOp>(condition, static_cast<bool>(otherwise));
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.thenBlock());
  then();
  if (otherwise) {
    setInsertionPointToStart(op.elseBlock());
    otherwise();
  }
}

Vals Builder::either(Val condition, Body<Values()> then, Body<Values()> otherwise) {
  Region first;
  Values yielded;
  {
    InsertionGuard guard(*this);
    createBlock(&first);
    yielded = then();
    add<scf::YieldOp>(yielded);
  }
  auto op = add<scf::IfOp>(TypeRange(ValueRange(yielded)), condition, false, false);
  op.getThenRegion().takeBody(first);
  InsertionGuard guard(*this);
  createBlock(&op.getElseRegion());
  add<scf::YieldOp>(otherwise());
  return (*this)(op.getResults());
}

void Builder::work(Val count, Body<void(Val)> body) {
  auto op = add<WorkOp>(count);
  InsertionGuard guard(*this);
  body((*this)(createBlock(&op.getRegion(), {}, getI32Type(), getLoc())->getArgument(0)));
}

void Builder::role(StringRef title, int64_t warps, int64_t registers, bool solo,
                   Body<void()> body) {
  auto op = add<RoleOp>(title, warps, registers, solo, IntegerAttr());
  InsertionGuard guard(*this);
  createBlock(&op.getRegion());
  body();
}

Vals Builder::map(ArrayRef<int64_t> shape, ValueRange inputs, Body<Values(Vals, Vals)> body) {
  SmallVector<Type> types(shape.size(), getI32Type());
  for (Type type : inputs.getTypes())
    types.push_back(cast<ShapedType>(type).getElementType());
  Region region;
  SmallVector<Type> results;
  {
    InsertionGuard guard(*this);
    Block *block = createBlock(&region, {}, types, SmallVector<Location>(types.size(), getLoc()));
    Values elements = body((*this)(block->getArguments().take_front(shape.size())),
                           (*this)(block->getArguments().drop_front(shape.size())));
    add<YieldOp>(elements);
    for (Value element : elements)
      results.push_back(RankedTensorType::get(shape, element.getType()));
  }
  auto op = add<MapOp>(results, inputs);
  op.getRegion().takeBody(region);
  return (*this)(op.getResults());
}

Val Builder::mask(Value scores, int64_t run, Body<Val(Val, Val)> keeps) {
  auto op = add<MaskOp>(scores, run);
  InsertionGuard guard(*this);
  Block *block =
      createBlock(&op.getRegion(), {}, {getI32Type(), getI32Type()}, {getLoc(), getLoc()});
  add<YieldOp>(keeps((*this)(block->getArgument(0)), (*this)(block->getArgument(1))));
  return (*this)(op.getResult());
}

Val Builder::splat(ArrayRef<int64_t> shape, double value) {
  return map(shape, {}, [&](const Vals &, const Vals &) { return Values{f32(value)}; })[0];
}

Val Builder::narrow(Value tile, Type element) {
  if (element.isF32())
    return (*this)(tile);
  return make<NarrowOp>(cast<RankedTensorType>(tile.getType()).clone(element), tile);
}

Val Builder::reduce(Combiner combiner, Value input, int64_t columns) {
  return make<ReduceOp>(RankedTensorType::get({shapeOf(input).rows, columns}, getF32Type()),
                        combiner, input);
}

Val Builder::mma(Value a, Value b, Value addend, bool transposed, bool async) {
  int64_t columns = transposed ? shapeOf(b).rows : shapeOf(b).columns;
  return make<MmaOp>(RankedTensorType::get({shapeOf(a).rows, columns}, getF32Type()), a, b, addend,
                     transposed, async);
}

Value Builder::alloc(int64_t slots, MatrixShape shape) {
  return make<AllocOp>(getType<BufferType>(shape.rows, shape.columns, shape.element), slots,
                       BufferLayoutAttr(), IntegerAttr());
}

Value Builder::view(Value allocation, Value slot, int64_t first, int64_t columns) {
  MatrixShape whole = shapeOf(allocation);
  auto type =
      getType<BufferType>(whole.rows, columns > 0 ? columns : whole.columns - first, whole.element);
  return make<ViewOp>(type, allocation, slot, first);
}

Val Builder::get(Value buffer) {
  auto [rows, columns, element] = shapeOf(buffer);
  return make<GetOp>(RankedTensorType::get({rows, columns}, element), buffer);
}

} // namespace sparse_attn::tile
