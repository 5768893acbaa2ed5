#include "tests/simulator/engine/WgmmaQueue.h"

#include "tests/simulator/engine/Fault.h"
#include "tests/simulator/engine/Fragments.h"

#include <cstring>

namespace sparse_attn::simulator {
namespace {

/// A signalling NaN: arithmetic on it changes its bits, so even `d *= x` in flight is noticed.
constexpr uint32_t inFlight = 0x7fa5a5a5;

/// A 16-byte piece of an operand: 8 elements from (mn, k), along k if K-major and else along mn.
struct Piece {
  int address;
  int mn;
  int k;
};

/// Visits the pieces of `count` rows (of A) or columns (of B), from `first` on.
template <typename Visit>
void forEachPiece(uint64_t descriptor, bool mnMajor, int first, int count, Visit visit) {
  if (descriptor & 0x3fffc000c000c000)
    fault("the wgmma descriptor {:#018x} has a base offset or a reserved bit set", descriptor);
  if (descriptor >> 62 > 1)
    fault("the wgmma descriptor {:#018x} has a swizzle other than 128 bytes or none", descriptor);
  const int start = int(descriptor & 0x3fff) * 16;
  const int leading = int(descriptor >> 16 & 0x3fff) * 16;
  const int stride = int(descriptor >> 32 & 0x3fff) * 16;
  const bool swizzled = descriptor >> 62;

  auto address = [&](int mn, int k) {
    if (!swizzled)
      return start + mn / 8 * stride + k / 8 * leading + (mnMajor ? k : mn) % 8 * 16;
    return SharedMemory::swizzle(
        start + (mnMajor ? mn / 64 * leading + mn % 64 * 2 + k / 8 * stride + k % 8 * 128
                         : mn / 8 * stride + mn % 8 * 128 + k * 2));
  };
  for (int mn = 0; mn < count; mn += mnMajor ? 8 : 1)
    for (int k = 0; k < 16; k += mnMajor ? 1 : 8)
      visit(Piece{address(first + mn, k), mn, k});
}

void unpackPiece(float *to, size_t step, Half type, int shift, const std::byte *from) {
  std::array<uint16_t, 8> elements;
  std::memcpy(&elements, from, sizeof elements);
  for (size_t index = 0; index < elements.size(); ++index)
    to[index * step] = toFloat(type, elements[index] >> shift);
}

} // namespace

WgmmaQueue::Accumulator *WgmmaQueue::findAccumulator(const WgmmaOperands &firstLane) {
  for (Accumulator &accumulator : accumulators) {
    float *d = accumulator.registers[0];
    if (d == firstLane.d && accumulator.n == firstLane.n)
      return &accumulator;
    if (d < firstLane.d + firstLane.n / 2 && firstLane.d < d + accumulator.n / 2)
      fault("the accumulators overlap those of the wgmma at line {}, which has another shape",
            accumulator.line);
  }
  return nullptr;
}

WgmmaQueue::Accumulator &WgmmaQueue::takeRegisters(const Lanes &lanes) {
  Accumulator &accumulator = accumulators.emplace_back();
  int n = accumulator.n = lanes[0].n;
  accumulator.values.resize(size_t(16) * n);
  for (int lane = 0; lane < warpSize; ++lane) {
    float *d = accumulator.registers[lane] = lanes[lane].d;
    for (int index = 0; index < n / 2; ++index) {
      accumulator.values[accumulatorElement(lane, index, n)] = d[index];
      std::memcpy(d + index, &inFlight, sizeof inFlight);
    }
  }
  return accumulator;
}

void WgmmaQueue::returnRegisters(const Accumulator &accumulator) {
  for (int lane = 0; lane < warpSize; ++lane)
    for (int index = 0; index < accumulator.n / 2; ++index) {
      float &d = accumulator.registers[lane][index];
      if (std::bit_cast<uint32_t>(d) != inFlight)
        fault("accumulator {} of the wgmma at line {} was written while in flight", index,
              accumulator.line);
      d = accumulator.values[accumulatorElement(lane, index, accumulator.n)];
    }
}

void WgmmaQueue::issue(const Lanes &lanes, SharedMemory &shared, const Access &read,
                       const Knowledge &known) {
  const WgmmaOperands &operands = lanes[0];
  for (const WgmmaOperands &other : lanes)
    if (other.aDescriptor != operands.aDescriptor || other.bDescriptor != operands.bDescriptor ||
        other.add != operands.add)
      fault("divergence: the lanes give wgmma different descriptors or `add`");
  Accumulator *accumulator = findAccumulator(operands);
  // Only a wgmma whose registers are all in flight already needs no fence.
  if (!fenced && (!accumulator || operands.aRegisters))
    fault("missing wgmma_fence before this group");
  if (!accumulator)
    accumulator = &takeRegisters(lanes);
  accumulator->lastGroup = openGroup();
  accumulator->line = read.line;

  Product &product = products.emplace_back();
  product.operands = operands;
  product.firstRow = read.warp % 4 * 16;
  product.accumulator = accumulator;
  product.group = openGroup();
  product.line = read.line;
  auto touch = [&](Piece piece) { shared.touch(piece.address, 16, read, known); };
  forEachPiece(operands.bDescriptor, operands.transposed, 0, operands.n, touch);
  if (!operands.aRegisters) {
    forEachPiece(operands.aDescriptor, operands.transposedA, product.firstRow, 16, touch);
    return;
  }
  for (int lane = 0; lane < warpSize; ++lane) {
    product.aRegisters[lane] = lanes[lane].aRegisters;
    std::copy_n(lanes[lane].aRegisters, 4, product.aValues[lane].begin());
  }
}

void WgmmaQueue::commit() {
  ++committedGroups;
  fenced = false;
}

void WgmmaQueue::execute(size_t upTo, SharedMemory &shared) {
  for (; executed < upTo; ++executed) {
    const Product &product = products[executed - retired];
    const WgmmaOperands &operands = product.operands;
    std::vector<float> &d = product.accumulator->values;
    if (!operands.add)
      std::fill(d.begin(), d.end(), 0.0F);
    // 32 of e4m3 lie like 16 pairs: the even ones make one product, and the odd ones another.
    for (int shift = 0; shift < (operands.type == Half::E4M3 ? 16 : 8); shift += 8) {
      MatrixA a;
      if (operands.aRegisters) {
        for (int lane = 0; lane < warpSize; ++lane)
          unpackA(a, operands.type, lane, product.aValues[lane].data());
      } else {
        forEachPiece(operands.aDescriptor, operands.transposedA, product.firstRow, 16,
                     [&](Piece piece) {
                       unpackPiece(&a[piece.mn * 16 + piece.k], operands.transposedA ? 16 : 1,
                                   operands.type, shift, shared.at(piece.address));
                     });
      }
      std::array<float, 4096> b;
      forEachPiece(operands.bDescriptor, operands.transposed, 0, operands.n, [&](Piece piece) {
        unpackPiece(&b[piece.k * operands.n + piece.mn], operands.transposed ? 1 : operands.n,
                    operands.type, shift, shared.at(piece.address));
      });
      multiplyAdd(d.data(), a, b.data(), operands.n);
    }
  }
}

uint32_t WgmmaQueue::wait(int pending, SharedMemory &shared) {
  if (!products.empty() && products.back().group == openGroup())
    fault("missing wgmma_commit after the wgmma at line {}", products.back().line);
  uint32_t lastGroup = committedGroups - std::min<uint32_t>(pending, committedGroups);
  for (; !products.empty() && products.front().group <= lastGroup;
       products.pop_front(), ++retired) {
    execute(retired + 1, shared);
    const Product &product = products.front();
    // The hardware may read A at any time up to here, so it must not have changed.
    for (int lane = 0; product.operands.aRegisters && lane < warpSize; ++lane)
      if (!std::equal(product.aValues[lane].begin(), product.aValues[lane].end(),
                      product.aRegisters[lane]))
        fault("the A registers of the wgmma at line {} were written while in flight", product.line);
  }
  for (const Accumulator &accumulator : accumulators)
    if (accumulator.lastGroup <= lastGroup)
      returnRegisters(accumulator);
  accumulators.remove_if([&](const Accumulator &done) { return done.lastGroup <= lastGroup; });
  return lastGroup;
}

} // namespace sparse_attn::simulator
