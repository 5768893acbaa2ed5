#include "runtime/Launch.h"
#include "runtime/ProblemRange.h"
#include "runtime/Programs.h"
#include "tests/unit/Catch.h"
#include "tests/unit/Fixtures.h"

#include <random>

using namespace sparse_attn;
using namespace sparse_attn::test;

namespace {

/// Ranges over a problem whose other dimensions follow their defaults.
struct Ranged {
  Signature signature;
  std::vector<SymbolRange> ranges;

  ProblemRange problems() const {
    return {signature, bindShapes(signature, {}, {}, ElementType::BF16), ranges, {}};
  }

  std::set<std::string> variants() const {
    std::set<std::string> found;
    for (const ProblemRange::Variant &variant : problems().variants("sm_90a"))
      found.insert(toString(variant.specialization));
    return found;
  }

  /// Visits the valid ones of some points, which are spread evenly over the orders of magnitude.
  void sample(const std::function<void(const Problem &)> &visit) const {
    std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed)
    for (int i = 0; i < 400; ++i) {
      Bindings dimensions, parameters;
      for (const auto &[name, least, most] : ranges) {
        const double share = std::clamp(std::uniform_real_distribution(-0.1, 1.1)(random), 0., 1.);
        const bool isDimension = std::isupper(name.front()) != 0;
        (isDimension ? dimensions : parameters)[name] =
            int64_t(least - 1 + std::llround(std::pow(most - least + 1, share)));
      }
      std::optional<Problem> problem;
      try {
        problem = bindShapes(signature, dimensions, parameters, ElementType::BF16);
      } catch (const Failure &) {
        continue;
      }
      visit(*problem);
    }
  }

  std::set<std::string> sampledVariants() const {
    std::set<std::string> found;
    sample([&](const Problem &problem) {
      found.insert(toString(specializationOf(signature, problem, "sm_90a")));
    });
    return found;
  }
};

} // namespace

TEST_CASE("Bounds hold every value, and are exact at a point", "[ranges]") {
  const char *text =
      GENERATE("a * b - a", "floordiv(a, b)", "ceildiv(a * 7, b)", "mod(a, b)", "less(a, b)",
               "min(a, b) * max(a, 2)", "pow2(a) + ceillog2(b)", "sqrt(a) / b");
  CAPTURE(text);
  const Expr expr = Expr::parse(text);
  const BoundedExpr bounded(expr, std::vector<std::string>{"a", "b"});
  int wrong = 0, tried = 0;
  for (int64_t a = -6; a <= 9; ++a) {
    for (int64_t b = -6; b <= 9; ++b) {
      const std::optional<Number> value = expr.substitute({{"a", a}, {"b", b}}).constant();
      for (int width = 0; value && width < 27; ++width, ++tried) {
        const int below = width % 3, above = width / 3 % 3, around = width / 9;
        const Bounds bounds = bounded.over(
            {{{double(a - below), double(a + above)}, {double(b - around), double(b + around)}}});
        wrong += int(!bounds.holds(toDouble(*value)) || (width == 0 && !bounds.isPoint()));
      }
    }
  }
  CHECK(tried > 1000);
  CHECK(wrong == 0);
}

TEST_CASE("Ranges reach every variant of every built-in program", "[ranges]") {
  for (const BuiltinProgram &builtin : builtinPrograms()) {
    CAPTURE(builtin.name);
    const Ranged ranged{loadBuiltinProgram(builtin.name).signature,
                        {{"S", 1, 4096}, {"N", 1, 1 << 20}}};
    const std::set<std::string> found = ranged.variants(), sampled = ranged.sampledVariants();
    CHECK(!sampled.empty());
    CHECK(std::ranges::includes(found, sampled));
    CHECK(found.size() <= 2 * sampled.size() + 2);
  }
}

TEST_CASE("Ranges reach narrow buckets, and no invalid problem", "[ranges]") {
  Ranged ranged{toySignature(), {{"S", 1, 1 << 30}}};
  ranged.signature.buckets = {Expr::parse("less(1000002, S) * less(S, 1000004)")};
  CHECK(ranged.variants().size() == 2);
  ranged.signature.requirements.push_back({Expr::parse("1 - mod(S, 2)"), "S must be even"});
  CHECK(ranged.variants().size() == 1);
  // G must divide H.
  ranged.ranges = {{"H", 1, 8}};
  CHECK(ranged.variants().size() == 4);
}

TEST_CASE("The workspace of ranges is enough, though it does not grow with them", "[ranges]") {
  Ranged ranged{toySignature(), {{"S", 1, 4096}, {"N", 1, 100000}}};
  ranged.signature.buckets.clear();
  Plan plan;
  plan.specialization = ranged.problems().variants("sm_90a").at(0).specialization;
  plan.temporaries = {
      {"_pieces", ElementType::F32, shape({"floordiv(_sms * 1000, S)", "min(N, 50)"})},
      {"_chunk", ElementType::F32, shape({"min(S, floordiv(1000000, N))", "N"})}};
  const size_t bound = ranged.problems().workspaceBytes(plan, 132);
  size_t most = 0;
  ranged.sample([&](const Problem &problem) {
    most = std::max(most, Launch(ranged.signature, plan, problem, 132).workspaceBytes());
  });
  CHECK(most > 26'000'000);
  CHECK(bound >= most);
  CHECK(double(bound) <= 1.05 * double(most));
}

TEST_CASE("Bad ranges are refused", "[ranges]") {
  auto with = [](std::vector<SymbolRange> ranges) {
    return Ranged{toySignature(), std::move(ranges)}.variants();
  };
  CHECK_THROWS_WITH(with({{"Q", 1, 2}}), says("for 'Q', but toy has the dimensions S, N"));
  CHECK_THROWS_WITH(with({{"scale", 1, 2}}), says("is a real parameter"));
  CHECK_THROWS_WITH(with({{"S", 2, 1}}), says("must ascend"));
  CHECK_THROWS_WITH(with({{"S", -1, 1}}), says("from 0 at least"));
  CHECK_THROWS_WITH(with({{"S", 1, 2}, {"S", 1, 2}}), says("is given twice"));
  CHECK_THROWS_WITH(with({{"H", 1, 7}}), says("G must divide H"));
  CHECK_THROWS_WITH(with({{"block", 1, 1 << 30}}), says("too many variants"));
}
