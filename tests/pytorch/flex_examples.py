"""The kinds of mask and score function that FlexAttention's documentation shows.

Each takes the sizes and a module with and_masks and or_masks, and gives an Example.
"""

import dataclasses
import math
from collections.abc import Callable

import torch


@dataclasses.dataclass
class Sizes:
    device: str
    B: int
    H: int
    S: int
    N: int

    def learnt(self, *shape):
        return torch.randn(shape, device=self.device).requires_grad_()

    def document_lengths(self):
        first, second = self.N // 5, self.N // 2
        return torch.tensor([first, second, self.N - first - second], device=self.device)


@dataclasses.dataclass
class Example:
    score_mod: Callable | None = None
    mask_mod: Callable | None = None
    learnt: tuple = ()


EXAMPLES = {}


def example(function):
    EXAMPLES[function.__name__] = function
    return function


def looks_back(b, h, query, key):
    return key <= query


@example
def unchanged(sizes, flex):
    return Example(lambda score, b, h, query, key: score, flex.noop_mask)


@example
def relative_position(sizes, flex):
    return Example(lambda score, b, h, query, key: score + (query - key))


@example
def alibi_from_a_tensor(sizes, flex):
    slopes = 2 ** torch.linspace(-2, -8, sizes.H, device=sizes.device)
    return Example(lambda score, b, h, query, key: score + slopes[h] * (key - query), looks_back)


@example
def alibi_from_the_head(sizes, flex):
    def penalise(score, b, h, query, key):
        slope = torch.exp2(-((h + 1) * 8.0 / sizes.H))
        return score - slope * (query - key).abs()

    return Example(penalise)


@example
def soft_cap(sizes, flex):
    cap = 2
    return Example(lambda score, b, h, query, key: torch.tanh(score / cap) * cap)


@example
def causal_by_score(sizes, flex):
    return Example(lambda score, b, h, query, key: torch.where(key <= query, score, -math.inf))


@example
def causal(sizes, flex):
    return Example(mask_mod=looks_back)


@example
def sliding_window(sizes, flex):
    reach = sizes.N // 4
    return Example(mask_mod=flex.and_masks(looks_back, lambda b, h, i, j: i - j <= reach))


@example
def dilated_window(sizes, flex):
    def sees(b, h, query, key):
        distance = torch.abs(query - key)
        return (distance <= sizes.N // 3) & (distance % 3 == 0)

    return Example(mask_mod=sees)


@example
def prefix_lm(sizes, flex):
    prompt = torch.arange(1, sizes.B + 1, device=sizes.device) * (sizes.N // 4)
    return Example(mask_mod=flex.or_masks(lambda b, h, query, key: key <= prompt[b], looks_back))


@example
def documents(sizes, flex):
    owner = torch.repeat_interleave(sizes.document_lengths())
    return Example(mask_mod=lambda b, h, query, key: owner[query] == owner[key])


@example
def a_mask_within_each_document(sizes, flex):
    lengths = sizes.document_lengths()
    owner, start = torch.repeat_interleave(lengths), lengths.cumsum(0) - lengths
    inner = flex.or_masks(lambda b, h, query, key: key < 3, looks_back)

    def sees(b, h, query, key):
        within = inner(b, h, query - start[owner[query]], key - start[owner[key]])
        return within & (owner[query] == owner[key])

    return Example(mask_mod=sees)


@example
def neighbourhood(sizes, flex):
    width, radius = 6, 1
    height = -(-sizes.N // width)

    def sees(b, h, query, key):
        row = (query // width).clamp(radius, height - 1 - radius)
        column = (query % width).clamp(min=radius, max=width - 1 - radius)
        return ((row - key // width).abs() <= radius) & ((column - key % width).abs() <= radius)

    return Example(mask_mod=sees)


@example
def queries_that_see_nothing(sizes, flex):
    padding = torch.rand(sizes.B, sizes.N, device=sizes.device) < 0.3
    return Example(mask_mod=lambda b, h, query, key: ~padding[b, query] & ~padding[b][key])


@example
def a_whole_bias(sizes, flex):
    bias = sizes.learnt(sizes.B, sizes.H, sizes.S, sizes.N)
    return Example(lambda score, b, h, i, j: score + bias[b, h, i, j], learnt=(bias,))


@example
def a_bias_by_distance(sizes, flex):
    bias = sizes.learnt(sizes.H, 2 * sizes.N)
    return Example(lambda score, b, h, i, j: score + bias[h, j - i], looks_back, (bias,))


@example
def a_temperature_for_each_head(sizes, flex):
    temperature = sizes.learnt(sizes.H)
    return Example(
        lambda score, b, h, query, key: score * temperature[h].sigmoid(), learnt=(temperature,)
    )


@example
def decoding_with_an_offset(sizes, flex):
    offset = torch.tensor(sizes.N // 3, device=sizes.device)
    return Example(
        lambda score, b, h, query, key: score + 0.1 * (key - (offset + query)),
        lambda b, h, query, key: looks_back(b, h, query + offset, key),
    )


@example
def paged_keys(sizes, flex):
    page = 8
    pages = -(-sizes.N // page)
    logical = torch.stack([torch.randperm(pages, device=sizes.device) - 1 for _ in range(sizes.B)])

    def sees(b, h, query, slot):
        key = logical[b, slot // page] * page + slot % page
        return torch.where(key >= 0, looks_back(b, h, query, key), False)

    return Example(mask_mod=sees)
