#include "tests/simulator/engine/Block.h"
#include "tests/simulator/engine/Fault.h"
#include "tests/simulator/engine/Fragments.h"

namespace sparse_attn::simulator {

void Block::mmaSync(Half type, float *d, const int *a, const int *b) {
  struct {
    float *d;
    const int *a, *b;
  } mine{d, a, b};
  scheduler.collective("mma_sync", mine, [type](auto of) {
    constexpr int n = 8;
    MatrixA left;
    std::array<float, 128> right;
    std::array<float, 128> product{};
    for (int lane = 0; lane < warpSize; ++lane) {
      unpackA(left, type, lane, of(lane).a);
      for (int index = 0; index < 4; ++index) {
        int k = index / 2 * 8 + lane % 4 * 2 + index % 2;
        right[k * n + lane / 4] = toFloat(type, uint16_t(of(lane).b[index / 2] >> index % 2 * 16));
      }
    }
    multiplyAdd(product.data(), left, right.data(), n);
    for (int lane = 0; lane < warpSize; ++lane)
      for (int index = 0; index < 4; ++index)
        of(lane).d[index] += product[accumulatorElement(lane, index, n)];
  });
}

void Block::wgmma(const WgmmaOperands &operands) {
  WgmmaOperands mine = operands;
  scheduler.collective("wgmma", mine, [&](auto of) {
    if (size_t(scheduler.warp() | 3) >= warps.size())
      fault("wgmma needs a whole warpgroup, but the block has {} warps", warps.size());
    WgmmaQueue::Lanes lanes;
    for (int lane = 0; lane < warpSize; ++lane)
      lanes[lane] = of(lane);
    WgmmaQueue &queue = warp().products;
    queue.issue(lanes, shared, access(Access::Wgmma, agent(Products), queue.openGroup()),
                warp().known);
    scheduler.later(nullptr,
                    [this, &queue, upTo = queue.issued()] { queue.execute(upTo, shared); });
  });
}

void Block::wgmmaFence() {
  scheduler.collective("wgmma_fence", [&] { warp().products.fence(); });
}

void Block::wgmmaCommit() {
  scheduler.collective("wgmma_commit", [&] { warp().products.commit(); });
}

void Block::wgmmaWait(int pending) {
  scheduler.collective("wgmma_wait", [&] {
    warp().known.finished.raise(agent(Products), warp().products.wait(pending, shared));
  });
}

} // namespace sparse_attn::simulator
