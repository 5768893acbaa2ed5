#include "compiler/Schedules/Tickets.h"

using namespace mlir;

namespace sparse_attn::tile {

Tickets::Tickets(Builder &b, KernelOp kernel, WorkOp work)
    : kernel(kernel), count(work.getCount()), ring(b, 2, {1, 1, b.getI32Type()}) {}

Val Tickets::exists(Val item) const { return item < Slicer(item.builder(), kernel)(count); }

void Tickets::deal(Builder &b, function_ref<void(Val)> serve) const {
  Value counter = b.tensor("_tickets", b.getI32Type(), {1}, Strides::Contiguous, /*cleared=*/true);
  auto announce = [&](Vals next) {
    b.add<PutOp>(next[0], b.view(ring.buffers, next[1]));
    b.add<CommitOp>(ring.channel, next[1]);
    return Values{exists(next[0]), next[0]};
  };
  auto draw = [&](Vals item) {
    serve(item[0]);
    Value slot = b.make<AcquireOp>(ring.channel);
    return Values{b.make<TicketOp>(counter) + b.id(Id::Blocks), slot};
  };
  b.repeat({b.id(Id::Block), b.make<AcquireOp>(ring.channel)}, announce, draw);
}

std::pair<Val, Val> Tickets::receive(Builder &b) const {
  Val slot = b.make<WaitOp>(ring.channel);
  return {b.make<GetOp>(b.getI32Type(), b.view(ring.buffers, slot)), slot};
}

void Tickets::release(Builder &b, Value slot) const { b.add<ReleaseOp>(ring.channel, slot); }

void Tickets::forEach(Builder &b, bool isSolo, function_ref<void(Val)> serve) const {
  auto next = [&](const Vals &) {
    auto [item, slot] = receive(b);
    item = isSolo ? item : b.uniform(item);
    release(b, slot);
    return Values{exists(item), item};
  };
  b.repeat({}, next, [&](Vals item) {
    serve(item[0]);
    return Values{};
  });
}

} // namespace sparse_attn::tile
