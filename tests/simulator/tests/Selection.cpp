// The kernels of selection against a plain sort. The programs use the internal ops, so that bitmaps
// can be returned and each row can have any bounds.
#include "tests/simulator/tests/InternalProgram.h"
#include "tests/unit/Catch.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

using namespace sparse_attn;
using namespace sparse_attn::simulator;

namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float notANumber = std::numeric_limits<float>::quiet_NaN();

enum Mark { Plain, Excluded, Forced };

struct ScoreRow {
  std::vector<float> scores;
  int64_t begin = 0;
  int64_t end = 0;
  std::vector<Mark> marks;
};

struct Request {
  int64_t k = 1;
  std::optional<double> p = std::nullopt;
  bool hasPatterns = false;
  /// Of the last axis of the scores.
  int64_t stride = 1;
  /// The comment that opens a part of the kernel which no row may need.
  std::string_view unneeded = {};
};

std::string markedRegion(std::string_view name, std::string_view comparison, Mark mark) {
  return fmt::format(R"( {}(%batch, %group, %t, %s) {{
      %first = value(N - S) : i32
      %query = arith.subi %t, %first : i32
      %mark = read %marks[%query, %s] : i32
      %wanted = arith.constant {} : i32
      %holds = arith.cmpi {}, %mark, %wanted : i32
      yield %holds : i1
    }})",
                     name, int(mark), comparison);
}

InternalProgram programFor(const Request &request) {
  return InternalProgram(R"(dims(S, N) params(k: int, p: real)
      inputs(%scores: f32[S, N], %begins: i32[S], %ends: i32[S], %marks: i32[S, N]))",
                         fmt::format(R"(
      %list, %counts, %bitmap = select %scores {} k(k) bounds(%batch, %t) {{
        %first = value(N - S) : i32
        %query = arith.subi %t, %first : i32
        %lo = read %begins[%query] : i32
        %hi = read %ends[%query] : i32
        yield %lo, %hi : i32, i32
      }} {}
      return list = %list, counts = %counts, bitmap = %bitmap)",
                                     request.p ? "p(p)" : "",
                                     request.hasPatterns
                                         ? markedRegion("leftover", "ne", Excluded) +
                                               markedRegion("forced", "eq", Forced)
                                         : ""));
}

/// In ascending order. `p` stands in for the request's.
std::vector<double> chooseBySorting(const ScoreRow &row, const Request &request, double p) {
  auto markOf = [&](int64_t entry) { return request.hasPatterns ? row.marks[entry] : Plain; };
  auto rankOf = [&](int64_t entry) {
    return markOf(entry) == Forced ? infinity : row.scores[entry];
  };
  std::vector<int64_t> order;
  double highest = -infinity;
  for (int64_t entry = row.begin; entry < row.end; ++entry) {
    if (markOf(entry) == Excluded || !(rankOf(entry) > -infinity))
      continue;
    order.push_back(entry);
    if (std::isfinite(row.scores[entry]))
      highest = std::max<double>(highest, row.scores[entry]);
  }
  std::ranges::sort(order, {}, [&](int64_t entry) { return std::pair(-rankOf(entry), entry); });

  auto massOf = [&](int64_t entry) {
    return std::isfinite(row.scores[entry]) ? std::exp(row.scores[entry] - highest) : 0;
  };
  double total = 0;
  for (int64_t entry : order)
    total += massOf(entry);
  std::vector<double> chosen;
  double mass = 0;
  for (int64_t entry : order) {
    if (std::ssize(chosen) == request.k || (p < 1 && mass >= p * total && rankOf(entry) < infinity))
      break;
    chosen.push_back(double(entry));
    mass += massOf(entry);
  }
  std::ranges::sort(chosen);
  return chosen;
}

/// Returns the counts.
std::vector<double> check(const std::vector<ScoreRow> &rows, const Request &request) {
  const int64_t queries = std::ssize(rows);
  const int64_t length = std::ssize(rows.front().scores);
  const int64_t words = (length + 31) / 32;
  const InternalProgram program = programFor(request);
  std::vector<double> counts;
  for (const char *arch : {"sm_80", "sm_90a"}) {
    Call call(program.parsed, {.arch = arch, .timing = Timing::Random, .seed = counts.size()});
    call.parameters = {{"k", request.k}, {"p", request.p.value_or(1)}};
    fill(call.input("scores", ElementType::F32, {queries, length},
                    {length * request.stride, request.stride}),
         [&](auto at) { return rows[at[0]].scores[at[1]]; });
    fill(call.input("begins", ElementType::I32, {queries}),
         [&](auto at) { return rows[at[0]].begin; });
    fill(call.input("ends", ElementType::I32, {queries}), [&](auto at) { return rows[at[0]].end; });
    fill(call.input("marks", ElementType::I32, {queries, length}),
         [&](auto at) { return rows[at[0]].marks[at[1]]; });
    Plan plan = program.compile(call);
    if (!request.unneeded.empty())
      plan.source.insert(plan.source.find(request.unneeded), "return;");
    std::vector<std::vector<double>> outputs = call.runForAll(plan);
    counts = outputs[1];

    for (int64_t query = 0; query < queries; ++query) {
      CAPTURE(arch, length, request.k, request.p.value_or(-1), query);
      // The count of top-p may be that of any p within rounding. The choice is then exact.
      const double p = request.p.value_or(1);
      const double rounding = p < 1 ? 1e-6 : 0;
      const auto count = int64_t(counts[query]);
      REQUIRE(count >= std::ssize(chooseBySorting(rows[query], request, p * (1 - rounding))));
      REQUIRE(count <= std::ssize(chooseBySorting(rows[query], request, p * (1 + rounding))));
      std::vector<double> list = chooseBySorting(rows[query], {count, {}, request.hasPatterns}, 1);
      std::vector<int32_t> bitmap(words);
      for (double entry : list)
        bitmap[int64_t(entry) / 32] |= int32_t(1U << int64_t(entry) % 32);
      list.resize(request.k, -1);
      REQUIRE(
          std::ranges::equal(std::span(outputs[0]).subspan(query * request.k, request.k), list));
      REQUIRE(std::ranges::equal(std::span(outputs[2]).subspan(query * words, words), bitmap));
    }
  }
  return counts;
}

ScoreRow rowOf(int64_t length, const std::function<float(int64_t)> &score) {
  ScoreRow row{{}, 0, length, std::vector<Mark>(length)};
  for (int64_t entry = 0; entry < length; ++entry)
    row.scores.push_back(score(entry));
  return row;
}

/// One of each kind of row that a search could get wrong.
std::vector<ScoreRow> hardRows(int64_t length) {
  std::mt19937 random(length);
  auto normal = [&, distribution = std::normal_distribution<float>()](int64_t = 0) mutable {
    return distribution(random);
  };
  constexpr float tiny = std::numeric_limits<float>::denorm_min();
  constexpr float huge = std::numeric_limits<float>::max();
  constexpr std::array specials{notANumber, -notANumber, infinity, -infinity, 0.0F,
                                -0.0F,      tiny,        -tiny,    huge,      -huge};
  std::vector<ScoreRow> rows{
      rowOf(length, normal),
      rowOf(length, [&](int64_t) { return 1000 + normal() / 100; }),
      rowOf(length, [&](int64_t) { return std::round(3 * normal()); }),
      rowOf(length, [&](int64_t) { return std::min(normal(), 0.0F); }),
      rowOf(length, [&](int64_t) { return -2.5F; }),
      rowOf(length, [&](int64_t entry) { return float(entry) / 64; }),
      rowOf(length, [&](int64_t) { return tiny * std::round(50 * normal()); }),
      rowOf(length, [&](int64_t) { return std::bit_cast<float>(uint32_t(random())); }),
      rowOf(length, [&](int64_t) { return specials[random() % specials.size()]; }),
      rowOf(length, [&](int64_t) { return random() % 200 ? notANumber : -huge; }),
      rowOf(length, [&](int64_t) { return -infinity; })};
  // Scores outside the bounds would win.
  for (int64_t part : {1, 3, 50}) {
    const auto begin = int64_t(random() % (length / 4 + 1));
    const int64_t end = begin + (length - begin - 1) / part;
    rows.push_back(
        rowOf(length, [&](int64_t entry) { return entry >= begin && entry < end ? normal() : 9; }));
    rows.back().begin = begin;
    rows.back().end = end;
  }
  rows.push_back(rowOf(length, normal));
  rows.back().begin = length;
  for (ScoreRow &row : rows)
    for (Mark &mark : row.marks)
      mark = random() % (length / 3 + 1) == 0 ? Forced : Mark(random() % 4 == 0);
  return rows;
}

} // namespace

TEST_CASE("top-k of rows that stay in registers", "[top-k]") {
  // Odd lengths give the rows every alignment.
  for (int64_t length : {1, 37, 128, 129, 512, 1001, 2048})
    for (int64_t k : {int64_t{1}, int64_t{16}, length / 3 + 1, length + 5})
      check(hardRows(length), {k});
}

TEST_CASE("top-k of long rows", "[top-k]") {
  check(hardRows(2049), {512});
  check(hardRows(4096), {4095});
  check(hardRows(20001), {3});
  check(hardRows(20001), {2048});
  check(hardRows(70003), {2048});
}

TEST_CASE("k may exceed the short list", "[top-k]") {
  check(hardRows(9001), {5000});
  check(hardRows(9001), {10000});
}

TEST_CASE("a misleading sample costs no exactness", "[top-k]") {
  // The sample takes entries 8 * (7 * g % 16) and the next seven of each group g of 128.
  auto isSampled = [](int64_t entry) { return entry % 128 / 8 == entry / 128 * 7 % 16; };
  check({rowOf(32768, [&](int64_t entry) { return float(isSampled(entry) ? entry : -entry); }),
         rowOf(32768, [&](int64_t entry) { return float(isSampled(entry) ? -entry : entry); })},
        {.k = 1024, .unneeded = "// Select from the list"});
}

TEST_CASE("ordinary rows are read once", "[top-k]") {
  for (int64_t length : {4097, 32768, 131071}) {
    std::vector<ScoreRow> rows = hardRows(length);
    for (int64_t k : {1, 512, 2048})
      check({rows[0], rows[1], rows[5], rows[11], rows[12]},
            {.k = k, .unneeded = "// Select from the row"});
  }
}

TEST_CASE("a bitmap may be longer than the histogram", "[top-k]") {
  std::vector<ScoreRow> rows = hardRows(270001);
  check({rows[0], rows[3], rows[12]}, {700});
}

TEST_CASE("a warp takes several rows", "[top-k]") {
  std::vector<ScoreRow> rows;
  while (rows.size() < 600)
    std::ranges::copy(hardRows(50), std::back_inserter(rows));
  check(rows, {7});
}

TEST_CASE("both zeros tie, and NaN is never chosen", "[top-k]") {
  auto zeros = [](int64_t entry) {
    return entry == 5000 ? 1 : std::copysign(0.0F, float(entry % 2) - 0.5F);
  };
  CHECK(check({rowOf(8192, zeros)}, {4}) == std::vector<double>{4});
  auto twoNumbers = [](int64_t entry) { return entry == 7 || entry == 9 ? 1 : notANumber; };
  CHECK(check({rowOf(4096, twoNumbers)}, {2048}) == std::vector<double>{2});
}

TEST_CASE("top-k among some entries, with others forced", "[top-k]") {
  for (int64_t length : {301, 9001})
    for (int64_t k : {2, 200})
      check(hardRows(length), {.k = k, .hasPatterns = true});
}

TEST_CASE("scores may be strided", "[top-k]") {
  check(hardRows(100), {.k = 9, .stride = 3});
  check(hardRows(9001), {.k = 300, .stride = -2});
}

TEST_CASE("top-p", "[top-p]") {
  for (int64_t length : {101, 2001, 9001})
    for (double p : {1e-9, 0.3, 0.95, 1.0})
      for (int64_t k : {length / 8, length})
        check(hardRows(length), {k, p});
}

TEST_CASE("what is forced keeps its mass", "[top-p]") {
  for (int64_t length : {301, 9001})
    for (double p : {0.001, 0.6})
      check(hardRows(length), {length / 4, p, true});
}

TEST_CASE("a mass of exactly p is enough", "[top-p]") {
  for (int tenths = 1; tenths < 10; ++tenths)
    CHECK(check({rowOf(100, [](int64_t) { return 3; })}, {100, tenths / 10.0})[0] == 10 * tenths);
}

TEST_CASE("a million small terms count", "[top-p]") {
  // Each is lost beside 1 in f32, but together they hold 1.6%.
  ScoreRow row = rowOf(1 << 20, [](int64_t entry) { return entry == 77777 ? 0 : -18; });
  CHECK(check({row}, {1 << 19, 0.99})[0] > 300000);
}

TEST_CASE("token lists", "[token-list]") {
  constexpr int64_t batches = 2;
  constexpr int64_t queries = 70;
  constexpr int64_t groups = 3;
  constexpr int64_t tokens = 66;
  constexpr int64_t stride = 5;
  constexpr int64_t k = 9;
  const std::string arch = GENERATE("sm_80", "sm_90a");
  const std::string tail = GENERATE("none", "incomplete", "own");
  const InternalProgram program(
      "dims(B, S, X, P) params(k: int, n: int) inputs(%scores: f32[B, S, X, P])",
      fmt::format(R"(
      %list, %counts, %bitmap = select %scores k(k) bounds(%batch, %t) {{
        %lo = arith.constant 0 : i32
        %hi = value(P) : i32
        yield %lo, %hi : i32, i32
      }}
      %indices, %totals = token_list %list, %counts stride({}) tail({}) tokens(n)
      return indices = %indices, totals = %totals)",
                  stride, tail));
  Call call(program.parsed, {.arch = arch});
  call.parameters = {{"k", k}, {"n", tokens}};

  auto poolsOf = [&](int64_t batch, int64_t query, int64_t group) {
    std::vector<int64_t> pools;
    for (int64_t pool = batch;
         (pool + 1) * stride <= tokens - queries + query && std::ssize(pools) < k;
         pool += group + 1)
      pools.push_back(pool);
    return pools;
  };
  fill(call.input("scores", ElementType::F32, {batches, queries, groups, tokens / stride}),
       [&](auto at) {
         return std::ranges::count(poolsOf(at[0], at[1], at[2]), at[3]) ? 1 : -infinity;
       });

  const int64_t width = k * stride + (tail == "none" ? 0 : stride - (tail == "incomplete"));
  std::vector<std::vector<double>> expected(2);
  for (int64_t row = 0; row < batches * queries * groups; ++row) {
    const int64_t query = row / groups % queries;
    const int64_t position = tokens - queries + query;
    const std::vector<int64_t> pools = poolsOf(row / groups / queries, query, row % groups);
    for (int64_t token = 0; token <= position; ++token)
      if (std::ranges::count(pools, token / stride) ||
          (tail != "none" && token / stride == (position + (tail == "incomplete")) / stride))
        expected[0].push_back(double(token));
    expected[1].push_back(double(std::ssize(expected[0]) - row * width));
    expected[0].resize((row + 1) * width, -1);
  }
  CHECK(call.runForAll(program.compile(call)) == expected);
}
