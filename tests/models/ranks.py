"""Under torchrun, compares calls on shards with the same calls on whole tensors."""

import copy
import datetime
import os
import sys

import pytest
import torch
import torch.distributed as dist

import families
import sparse_attn
from sparse_attn import builtin, distributed
from sparse_attn.patterns import causal, documents, pool, prefix, score, top_k, window
from sparse_attn.transformers import enable, register

LENGTH = 60  # Chunks end inside pools.


def randn(*shape):
    return torch.randn(*shape).requires_grad_()


def compare(whole, sharded, shards, shared=()):
    """Both functions take `shards` and then `shared`, and give a tuple that starts with floats."""
    local = [distributed.shard(x.detach()).requires_grad_(x.requires_grad) for x in shards]
    copies = [x.detach().requires_grad_() for x in shared]
    expected, actual = whole(*shards, *shared), sharded(*local, *copies)
    for a, b in zip(actual, expected, strict=True):
        torch.testing.assert_close(distributed.unshard(a), b, rtol=1e-5, atol=1e-5)
    upstream = torch.randn_like(expected[0])
    for x in (*shards, *shared):
        x.grad = None
    expected[0].backward(upstream)
    actual[0].backward(distributed.shard(upstream))
    for place, (a, b) in enumerate(zip(local + copies, (*shards, *shared), strict=True)):
        assert (a.grad is None) == (b.grad is None)
        if b.grad is not None:
            if place >= len(local):
                dist.all_reduce(a.grad)
            total = distributed.unshard(a.grad) if place < len(local) else a.grad
            assert (total - b.grad).norm() < 2e-5 * b.grad.norm()


def compare_program(program, shards, shared=(), causal=None, **parameters):
    """`shards` and `shared` are dicts."""
    names = [*shards, *shared]
    compare(
        lambda *xs: program(**dict(zip(names, xs, strict=True)), **parameters),
        lambda *xs: distributed.run(
            program, **dict(zip(names, xs, strict=True)), causal=causal, **parameters
        ),
        list(shards.values()),
        list(dict(shared).values()),
    )


def check_patterns():
    q, k, v = randn(2, LENGTH, 4, 8), randn(2, LENGTH, 2, 8), randn(2, LENGTH, 2, 8)
    ids = (torch.arange(LENGTH) // 23).expand(2, -1)

    def call(attention, past):
        return lambda q, k, v, ids, sinks, bias: attention(
            *(q, k, v, past(documents(ids) & window(9) | prefix(3))),
            score_mod=lambda x, b, h, i, j: x + bias[i] * bias[j],
            sinks=sinks,
            return_lse=True,
        )

    whole = call(sparse_attn.attention, lambda keys: keys & causal())
    compare(
        whole,
        call(distributed.attention, lambda keys: keys),
        [q, k, v, ids],
        [randn(4), randn(LENGTH)],
    )

    def selecting(attention):
        return lambda q, k, ranks: (
            attention(q, k, k, top_k(5, ranks) | top_k(2, score(k=pool(4)))),
        )

    ranks = torch.randn(2, LENGTH, LENGTH)
    compare(selecting(sparse_attn.attention), selecting(distributed.attention), [q, k, ranks])


def check_programs():
    latent = {"q": randn(2, LENGTH, 2, 16), "kv": randn(2, LENGTH, 16)}
    indexer = {
        "index_q": randn(2, LENGTH, 3, 8),
        "index_k": randn(2, LENGTH, 8),
        "index_weights": randn(2, LENGTH, 3),
        "index_gate": randn(2, LENGTH, 8),
    }
    bias = {"index_bias": randn(4, 8)}
    compare_program(builtin.glm5_next, latent | indexer, bias, budget=12)

    _, lse, chosen = builtin.glm5_next(**latent, **indexer, **bias, budget=12)
    trained = latent | indexer | {"lse": lse.detach(), "indices": chosen}
    compare_program(builtin.glm5_next_indexer_loss, trained, bias, causal=True)

    anywhere = torch.randint(-1, LENGTH, (2, LENGTH, 7), dtype=torch.int32)
    compare_program(builtin.sparse_mla, latent | {"indices": anywhere})

    pooling = {"pool_kv": randn(2, LENGTH, 16), "pool_gate": randn(2, LENGTH, 16)}
    weights = {"sinks": randn(2), "pool_bias": randn(8, 16), "pool_norm": randn(16)}
    angles = torch.randn(LENGTH, 4)
    tables = {"cos": angles.cos(), "sin": angles.sin()}
    compare_program(builtin.deepseek_v4_hca, latent | pooling, weights, pool=8, window=5, **tables)


def compare_models(whole, sharded, **arguments):
    ids = families.tokens(2, LENGTH)
    expected, actual = whole(ids).logits, sharded(distributed.shard(ids), **arguments).logits
    families.assert_close(distributed.unshard(actual), expected)
    weights = torch.randn_like(expected)
    summed = families.gradients(sharded, actual, distributed.shard(weights))
    for x in summed.values():
        dist.all_reduce(x)
    families.assert_same_gradients(summed, families.gradients(whole, expected, weights))


def check_models():
    world = dist.group.WORLD
    for family in "glm_moe_dsa", "deepseek_v4":
        stock, ours = families.stock_and_switched(family)
        compare_models(stock, enable(ours, group=world))
    with pytest.raises(sparse_attn.Error, match="linear_attention"):
        enable(families.glm5_next(), group=world)(families.tokens(1, 4))

    hf, keys = families.transformers, window(5) | prefix(3)
    sizes = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    whole = hf.LlamaForCausalLM(hf.LlamaConfig(**families.COMMON, **sizes))
    sharded = copy.deepcopy(whole)
    whole.set_attn_implementation(register("whole", keys))
    sharded.set_attn_implementation(register("sharded", keys, group=world))
    positions = distributed.shard(torch.arange(LENGTH)[None])
    compare_models(whole, sharded, position_ids=positions, use_cache=False)
    with pytest.raises(sparse_attn.Error, match="position_ids"):
        sharded(families.tokens(1, 4), position_ids=torch.tensor([[0, 1, 0, 1]]))


def check_shards():
    positions = distributed.shard(torch.arange(LENGTH), 0)
    assert int((positions + 1).sum()) * dist.get_world_size() == LENGTH * (LENGTH + 1) // 2
    assert torch.equal(distributed.unshard(positions, 0), torch.arange(LENGTH))

    x = torch.randn(1, 6, 1, 8)
    for message, call in {
        "multiple of": lambda: distributed.shard(torch.zeros(1, 7)),
        "one length": lambda: distributed.attention(x[:, :4], x, x),
        "later keys": lambda: distributed.run(builtin.prefix_lm, x, x, x),
        "'among'": lambda: distributed.attention(x, x, x, top_k(2, among=None)),
        "in place": lambda: distributed.run(builtin.causal, x, x, x, out=x),
    }.items():
        with pytest.raises(sparse_attn.Error, match=message):
            call()


def main():
    device = sys.argv[1]
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.set_default_device("cuda")
    dist.init_process_group(sys.argv[2], timeout=datetime.timedelta(seconds=100))
    torch.manual_seed(0)
    check_shards()
    check_patterns()
    check_programs()
    check_models()
    print(f"rank {dist.get_rank()} agrees", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
