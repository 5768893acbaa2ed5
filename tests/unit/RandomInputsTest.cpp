#include "tools/common/RandomInputs.h"
#include "runtime/Layout.h"
#include "support/Floats.h"
#include "tests/unit/Catch.h"

#include <algorithm>
#include <cmath>
#include <set>

using namespace sparse_attn;
using namespace sparse_attn::tools;
using Content = Signature::Content;

namespace {

std::vector<double> generate(ElementType type, const std::vector<int64_t> &shape, Content content,
                             int64_t limit = 0, const std::string &name = "x") {
  HostTensor tensor(name, contiguousTensor(name, type, shape));
  fillRandom(tensor, content, limit);
  std::vector<double> elements(tensor.elements());
  for (size_t i = 0; i < elements.size(); ++i)
    elements[i] = loadElement(tensor.data<std::byte>() + i * byteWidth(type), type);
  return elements;
}

} // namespace

TEST_CASE("random floats are standard normal, and differ between tensors") {
  ElementType type = GENERATE(ElementType::BF16, ElementType::F16, ElementType::F32);
  std::vector<double> values = generate(type, {3, 50000}, Content::Values);
  double mean = 0;
  double variance = 0;
  for (double value : values) {
    mean += value / double(values.size());
    variance += value * value / double(values.size());
  }
  CHECK(std::abs(mean) < 0.02);
  CHECK(std::abs(variance - 1) < 0.05);
  CHECK(bool(values != generate(type, {3, 50000}, Content::Values, 0, "y")));
}

TEST_CASE("random lists hold distinct keys in no order, then padding") {
  int64_t keys = GENERATE(30, 50, 1000);
  std::vector<double> lists = generate(ElementType::I32, {1, 4, 50}, Content::Indices, keys);
  for (auto first = lists.begin(); first != lists.end(); first += 50) {
    auto padding = first + std::min<int64_t>(keys, 50);
    std::set<double> distinct(first, padding);
    CHECK(std::ssize(distinct) == padding - first);
    CHECK(*distinct.begin() >= 0);
    CHECK(*distinct.rbegin() < double(keys));
    CHECK_FALSE(std::is_sorted(first, padding));
    CHECK(std::count(padding, first + 50, -1) == first + 50 - padding);
  }
}

TEST_CASE("random documents are consecutive and vary in length") {
  std::vector<double> ids = generate(ElementType::I32, {1, 4096}, Content::DocumentIds);
  CHECK(std::ranges::is_sorted(ids));
  std::set<int64_t> lengths;
  for (int id = 0; id <= ids.back(); ++id)
    lengths.insert(std::ranges::count(ids, id));
  CHECK(lengths.size() >= 4);
}

TEST_CASE("random block tables are sparse, with no empty row") {
  int64_t rows = GENERATE(10, 90);
  std::vector<double> table = generate(ElementType::Bool, {1, 2, rows, 40}, Content::Blocks);
  CHECK(std::ranges::count(table, 1) < std::ssize(table) / 5);
  for (auto row = table.begin(); row != table.end(); row += 40)
    CHECK(std::count(row, row + 40, 1) > 0);
}

TEST_CASE("random rotary tables turn without stretching") {
  std::vector<double> cosines = generate(ElementType::F32, {50, 4}, Content::RotaryCos);
  std::vector<double> sines = generate(ElementType::F32, {50, 4}, Content::RotarySin);
  for (size_t i = 0; i < cosines.size(); ++i)
    CHECK(std::abs(std::hypot(cosines[i], sines[i]) - 1) < 1e-6);
  CHECK(std::abs(sines[7 * 4 + 1] - std::sin(0.7)) < 1e-6);
}

TEST_CASE("random weights of a norm are near 1") {
  auto [content, centre] =
      GENERATE(table<Content, double>({{Content::NormWeights, 1}, {Content::NormOffsets, 0}}));
  auto [least, most] = std::ranges::minmax(generate(ElementType::BF16, {128}, content));
  CHECK((least > centre - 0.5 && least < centre && most > centre && most < centre + 0.5));
}
