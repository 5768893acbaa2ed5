#include "compiler/Tiling/Views/Sizes.h"

#include "support/Plan.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

using Kind = Expr::Kind;

/// On the program while it is tiled: the queries and the capacity of each chunk, in turn.
constexpr StringLiteral chunksAttrName = "tile.chunks";

std::string firstName(size_t chunk) { return "_first" + std::to_string(chunk); }
std::string shareName(size_t chunk) { return "_share" + std::to_string(chunk); }

SmallVector<Attribute> chunksOf(ir::ProgramOp program) {
  auto chunks = program->getAttrOfType<ArrayAttr>(chunksAttrName);
  return chunks ? SmallVector<Attribute>(chunks.getValue()) : SmallVector<Attribute>();
}

Expr clamp(const Expr &value, const Expr &most) { return min(max(value, 0), most); }

} // namespace

Expr startOf(const ir::Length &length) { return Expr::name("_start_" + length.name); }
Expr isBad(const ir::Length &length) { return Expr::name("_bad_" + length.name); }
Expr isTooLong(const ir::Length &length) { return Expr::name("_long_" + length.name); }

Chunk chunkOfRequests(ir::ProgramOp program, const Expr &queries, const Expr &capacity) {
  SmallVector<Attribute> chunks = chunksOf(program);
  size_t number = chunks.size() / 2;
  for (const Expr &part : {queries, capacity})
    chunks.push_back(ir::ExprAttr::get(program.getContext(), part));
  program->setAttr(chunksAttrName, ArrayAttr::get(program.getContext(), chunks));
  Expr share = Expr::name(shareName(number));
  return {Expr::name(firstName(number)), share, share,
          ceilDiv(RequestSizes(program).total(queries), capacity)};
}

RequestSizes::RequestSizes(ir::ProgramOp program)
    : requests(*ir::requestsOf(program)), varying{std::string(ir::requestName)} {
  for (auto parameter : program.getParams().getAsRange<ir::SymbolAttr>())
    if (parameter.getReal())
      realNames.insert(parameter.getName().str());
  hostNames[ir::hostName(requests.batch)] = Expr::name(requests.batch);
  for (const ir::Length &length : requests.lengths) {
    hostNames[ir::hostName(length.name)] = Expr::name(length.name);
    varying.insert(
        {length.name, startOf(length).str(), isBad(length).str(), isTooLong(length).str()});
  }
  SmallVector<Attribute> chunks = chunksOf(program);
  for (size_t i = 0; i < chunks.size() / 2; ++i) {
    Share share{cast<ir::ExprAttr>(chunks[2 * i]).getValue(),
                cast<ir::ExprAttr>(chunks[2 * i + 1]).getValue()};
    Expr first = clamp(0 - lead(share), share.queries);
    chunkNames[firstName(i)] = first;
    chunkNames[shareName(i)] = clamp(share.capacity - lead(share), share.queries) - first;
    shares[shareName(i)] = share;
    varying.insert({firstName(i), shareName(i)});
  }
}

Expr RequestSizes::lead(const Share &share) const {
  return sum(share.queries, /*all=*/false) - Expr::name(std::string(Plan::round)) * share.capacity;
}

Expr RequestSizes::alone(const Expr &expr) const {
  return expr.substitute({{requests.batch, int64_t{1}}});
}

Expr RequestSizes::ofRequest(const Expr &expr) const { return alone(expr).replace(chunkNames); }

bool RequestSizes::varies(const Expr &expr) const {
  return llvm::any_of(expr.names(),
                      [&](const std::string &name) { return varying.contains(name); });
}

Expr RequestSizes::forHost(const Expr &expr) const { return expr.replace(hostNames); }

Expr RequestSizes::upper(const Expr &size) const {
  if (!varies(size))
    return size;
  if (std::optional<std::string> name = size.asName()) {
    if (auto share = shares.find(*name); share != shares.end())
      return min(upper(share->second.queries), share->second.capacity);
    if (auto first = chunkNames.find(*name); first != chunkNames.end())
      return upper(first->second.operands()[1]);
    return Expr::name(ir::hostName(*name));
  }
  const std::vector<Expr> &parts = size.operands();
  switch (size.kind()) {
  case Kind::Sub:
    return max(upper(parts[0]) - lower(parts[1]), 0);
  case Kind::Div:
  case Kind::FloorDiv:
    return floorDiv(upper(parts[0]), max(lower(parts[1]), 1));
  case Kind::CeilDiv:
    return ceilDiv(upper(parts[0]), max(lower(parts[1]), 1));
  case Kind::Mod:
    return upper(parts[1]);
  case Kind::Less:
    return less(lower(parts[0]), upper(parts[1]));
  default:
    break;
  }
  std::vector<Expr> bounds;
  bounds.reserve(parts.size());
  for (const Expr &part : parts)
    bounds.push_back(upper(part));
  return Expr::apply(size.kind(), bounds);
}

Expr RequestSizes::lower(const Expr &size) const {
  if (!varies(size))
    return size;
  const std::vector<Expr> &parts = size.operands();
  switch (size.kind()) {
  case Kind::Add:
  case Kind::Mul:
  case Kind::Min:
  case Kind::Max:
    return Expr::apply(size.kind(), {lower(parts[0]), lower(parts[1])});
  case Kind::Pow2:
    return 1;
  case Kind::FloorDiv:
  case Kind::CeilDiv:
    return Expr::apply(size.kind(), {lower(parts[0]), max(upper(parts[1]), 1)});
  default:
    return 0;
  }
}

Expr RequestSizes::sum(const Expr &size, bool all) const {
  if (std::optional<Expr> packed = packedSum(size, all))
    return *packed;
  return (all ? batch() : Expr::name(std::string(ir::requestName))) * upper(size);
}

std::optional<Expr> RequestSizes::packedSum(const Expr &size, bool all) const {
  if (const ir::Length *length = requests.find(size); length && length->ragged)
    return all ? ir::onHost(length->ragged, ir::RaggedOp(length->ragged).getRows())
               : startOf(*length);
  if (auto share = shares.find(size.asName().value_or("")); share != shares.end())
    return all ? share->second.capacity : clamp(lead(share->second), share->second.capacity);
  const std::vector<Expr> &parts = size.operands();
  if (parts.size() != 2)
    return std::nullopt;
  std::optional<Expr> left = packedSum(parts[0], all);
  std::optional<Expr> right = packedSum(parts[1], all);
  if (!left && !right)
    return std::nullopt;
  auto plain = [&](const std::optional<Expr> &packed, const Expr &part) {
    return packed ? *packed : sum(part, all);
  };
  switch (size.kind()) {
  case Kind::Add:
  case Kind::Max:
    return plain(left, parts[0]) + plain(right, parts[1]);
  case Kind::Min:
    return min(plain(left, parts[0]), plain(right, parts[1]));
  case Kind::Sub:
    return left;
  case Kind::Mul:
    return right ? upper(parts[0]) * *right : *left * upper(parts[1]);
  case Kind::FloorDiv:
  case Kind::CeilDiv:
    if (!left)
      return std::nullopt;
    return floorDiv(*left, max(lower(parts[1]), 1)) +
           (size.kind() == Kind::CeilDiv ? sum(1, all) : 0);
  default:
    return std::nullopt;
  }
}

Expr RequestSizes::most(const Expr &size) const { return upper(alone(size)); }
Expr RequestSizes::start(const Expr &size) const { return sum(alone(size), /*all=*/false); }
Expr RequestSizes::total(const Expr &size) const { return sum(alone(size), /*all=*/true); }
bool RequestSizes::packs(const Expr &size) const { return packedSum(size, true).has_value(); }

} // namespace sparse_attn::tile
