#include "compiler/Tiling/Selection/Entries.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Between sign and magnitude, and two's complement, in either direction.
Val flipNegative(Val word) {
  return select(word < 0, wrappingSubtract(word.like(std::numeric_limits<int32_t>::min()), word),
                word);
}

} // namespace

Val bitsOf(Val real) {
  return real.builder().make<arith::BitcastOp>(real.builder().getI32Type(), real);
}
Val realOf(Val bits) {
  return bits.builder().make<arith::BitcastOp>(bits.builder().getF32Type(), bits);
}

Val keyOf(Val score) {
  return select(score > -infinity, flipNegative(bitsOf(score)), score.builder().i32(noKey));
}

Val scoreOf(Val key) { return realOf(flipNegative(key)); }

Pass passOver(const Batch &batch) {
  return [batch](ValueRange initial, Builder::Body<Values(Batch, Vals)> body) {
    Builder &b = batch.live.builder();
    return b(body(batch, b(initial)));
  };
}

ScoreRow::ScoreRow(const Team &team, Value tensor, Values row, Candidates candidates, int64_t quads)
    : team(team), b(team.b), tensor(tensor), row(std::move(row)), candidates(std::move(candidates)),
      quads(quads) {
  auto info = tensor.getDefiningOp<TensorOp>();
  hasQuads = info.getType().getElementType().isF32() && info.getStrides() != Strides::Strided;
  skew = hasQuads ? b.make<SkewOp>(tensor, at(b.i32(0))) : b.i32(0);
}

Values ScoreRow::at(Val index) const {
  Values indices = row;
  indices.push_back(index);
  return indices;
}

Val ScoreRow::isLive(Val first) const {
  Val start = first + team.offsetOfWarp(quads);
  return (start < candidates.end) & (start + batchSize() / team.warps > candidates.begin);
}

Vals ScoreRow::indicesAt(Val first) const {
  Val start = first + team.offsetOf(0, quads);
  Vals indices;
  for (int64_t item = 0; item < quads * quad; ++item)
    indices.push_back(start + (item / quad * quad * warpSize + item % quad));
  return indices;
}

Values ScoreRow::readQuad(Val index) const {
  if (hasQuads)
    return b.add<ReadQuadOp>(tensor, at(index)).getResults();
  Values scores;
  for (int64_t item = 0; item < quad; ++item)
    scores.push_back(b.read(tensor, at(index + item), b.f32(0)));
  return scores;
}

Vals ScoreRow::load(Val first) const {
  Vals indices = indicesAt(first);
  auto byQuads = [&] {
    Values scores;
    for (size_t item = 0; item < indices.size(); item += quad)
      scores.append(readQuad(indices[item]));
    return scores;
  };
  auto oneByOne = [&] {
    return llvm::map_to_vector(indices, [&](Val index) -> Value {
      return b.read(tensor, at(index), b.f32(-infinity), isCandidate(index));
    });
  };
  if (!hasQuads)
    return b(oneByOne());
  auto atEdge = [&] {
    Vals scores =
        b.either(isLive(first), oneByOne, [&] { return Values(indices.size(), b.f32(-infinity)); });
    return Values(scores.begin(), scores.end());
  };
  Val start = first + team.offsetOfWarp(quads);
  Val isInside = (start >= candidates.begin) & (start + batchSize() / team.warps <= candidates.end);
  return b.either(isInside & equal((first + skew) & (quad - 1), 0), byQuads, atEdge);
}

Vals ScoreRow::applyPatterns(Vals scores, ArrayRef<Val> indices, bool forces) const {
  for (auto [score, index] : llvm::zip_equal(scores, indices)) {
    if (forces && candidates.forced)
      score = select(candidates.forced(index) & isCandidate(index), b.f32(infinity), score);
    if (candidates.among)
      score = select(candidates.among(index), score, b.f32(-infinity));
  }
  return scores;
}

Batch ScoreRow::batchAt(Val first, Val begin, Val end) const {
  Vals indices = indicesAt(first);
  Vals scores = load(first);
  auto keys = [&](bool forces) {
    return llvm::map_to_vector(applyPatterns(scores, indices, forces), keyOf);
  };
  return {keys(true), [indices] { return indices; }, isLive(first), begin, end, keys(false)};
}

Pass ScoreRow::all(bool needsBounds) const {
  return [this, needsBounds](ValueRange initial, Builder::Body<Values(Batch, Vals)> body) {
    Val start = needsBounds ? candidates.begin & -lineEntries : lineStart(candidates.begin);
    Val end = maximum(candidates.end, start + 1);
    return b.loop(start, end, b.i32(batchSize()), initial, [&](Val first, const Vals &carried) {
      Val next = first + batchSize();
      return body(batchAt(first, select(equal(first, start), b.i32(0), first),
                          select(next < end, next, b.i32(unbounded))),
                  carried);
    });
  };
}

Pass ScoreRow::sample() const {
  // Memory comes in sectors of two quads. Each group of entries gives one, from a place that moves
  // on from group to group so as not to follow a period of the scores.
  constexpr int64_t sector = 2 * quad;
  constexpr int64_t groupSize = sector * samplingStep;
  return [this](ValueRange initial, Builder::Body<Values(Batch, Vals)> body) {
    Val start = lineStart(candidates.begin + (lineEntries - 1));
    Val groups = (candidates.end - start) / groupSize;
    int64_t pairs = team.threads / 2;
    return b.loop(b.i32(0), groups, b.i32(2 * pairs), initial, [&](Val first, const Vals &carried) {
      Batch batch{{}, {}, first + team.warp * (warpSize / 2) < groups, {}, {}, {}};
      for (int64_t offset : {int64_t{0}, pairs}) {
        Val wanted = first + team.thread / 2 + offset;
        Val group = minimum(wanted, groups - 1);
        Val index =
            start + group * groupSize + group * 7 % samplingStep * sector + team.thread % 2 * quad;
        for (Val score :
             applyPatterns(b(readQuad(index)), {index, index + 1, index + 2, index + 3}))
          batch.keys.push_back(select(wanted < groups, keyOf(score), b.i32(noKey)));
      }
      return body(batch, carried);
    });
  };
}

Val ScoreRow::stream(Val initial, Builder::Body<Val(Vals, Vals, Val)> body) const {
  auto state = [&](Vals scores, Val carried) {
    scores.push_back(carried);
    return Values(scores.begin(), scores.end());
  };
  auto step = [&](Val first, Vals scores) {
    Val carried = scores.pop_back_val();
    Vals next = load(first + batchSize());
    Vals indices = indicesAt(first);
    return state(next, body(applyPatterns(scores, indices), indices, carried));
  };
  Val start = lineStart(candidates.begin);
  return b.loop(start, candidates.end, b.i32(batchSize()), state(load(start), initial), step)
      .back();
}

ShortList::ShortList(const Team &team, int64_t quads)
    : capacity(team.threads * quads * quad), team(team), quads(quads),
      scores(team.allocate(capacity)), indices(team.allocate(capacity)) {}

Val ShortList::gather(const ScoreRow &row, Val floor) const {
  Builder &b = team.b;
  Val count = row.stream(b.i32(0), [&](const Vals &values, const Vals &places, Val before) {
    auto reaching = [&](Val limit) {
      return llvm::map_to_vector(values, [&](Val score) { return score >= limit; });
    };
    Team::Ranks ranks = team.rank(reaching(floor), before);
    // Nothing is stored once the list is too short.
    Vals hits = reaching(
        select(ranks.end <= capacity, floor, b.f32(std::numeric_limits<double>::quiet_NaN())));
    for (auto [score, index, hit, slot] :
         llvm::zip_equal(values, places, hits, ranks.places(hits))) {
      team.put(bitsOf(score), scores, slot, hit);
      team.put(index, indices, slot, hit);
    }
    return ranks.end;
  });
  team.sync();
  return count;
}

Vals ShortList::readAll(Value array) const {
  Vals words;
  for (int64_t item = 0; item < quads * quad; item += quad)
    words.append(team.get(array, team.offsetOf(item, quads), quad));
  return words;
}

Batch ShortList::read(Val count) const {
  Builder &b = team.b;
  Vals keys = readAll(scores);
  for (auto [item, key] : llvm::enumerate(keys))
    key = select(team.offsetOf(static_cast<int64_t>(item), quads) < count, flipNegative(key),
                 b.i32(noKey));
  return {keys,     [this] { return readAll(indices); }, team.offsetOfWarp(quads) < count,
          b.i32(0), b.i32(ScoreRow::unbounded),          {}};
}

} // namespace sparse_attn::tile
