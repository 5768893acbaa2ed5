"""Requests of a built-in program, alone and laid out as its views store them."""

import itertools
import re
from pathlib import Path

import numpy as np

PROGRAMS = Path(__file__).parents[2] / "programs"
FUNCTIONS = {"ceildiv": lambda a, b: -(-a // b), "floordiv": lambda a, b: a // b}


def declarations(program):
    """The type and the axes of each input."""
    text = (PROGRAMS / f"{program}.mlir").read_text()
    found = re.findall(r"%(\w+): (\w+)\[([^\]]*)\]", text)
    return {name: (kind, re.split(r", (?![^(]*\))", axes)) for name, kind, axes in found}


def draw(rng, name, kind, shape, keys):
    if name == "indices":
        rows = [rng.permutation(max(keys, shape[-1])) for _ in range(int(np.prod(shape[:-1])))]
        lists = np.array([row[: shape[-1]] for row in rows], np.int32).reshape(shape)
        return np.where(lists < keys, lists, -1).astype(np.int32)
    if kind == "i32":
        return np.cumsum(rng.random(shape) < 0.03, axis=-1, dtype=np.int32)
    if kind == "bool":
        return rng.random(shape) < 0.6
    values = rng.standard_normal(shape) + (8 if name == "lse" else 0)
    return values.astype(np.float32) if kind == "f32" else values


def blank(shape, like):
    """No result may depend on this."""
    return np.full(shape, np.nan if like.dtype.kind == "f" else 1, like.dtype)


class Batch:
    """`lengths` has the queries and the keys of each request."""

    def __init__(self, program, lengths, sizes):
        self.declared = declarations(program)
        self.lengths = {"S": [s for s, _ in lengths], "N": [n for _, n in lengths]}
        self.longest = {name: max(own) for name, own in self.lengths.items()}
        self.sizes = FUNCTIONS | sizes | {"T": self.longest["N"]}
        rng = np.random.default_rng(0)
        self.shared = {
            name: draw(rng, name, kind, self.shape(axes, 1, **self.longest), 0)
            for name, (kind, axes) in self.declared.items()
            if axes[0] != "B"
        }
        self.requests = [
            {
                name: draw(rng, name, kind, self.shape(axes, 1, S=s, N=n), n)
                for name, (kind, axes) in self.declared.items()
                if axes[0] == "B"
            }
            for s, n in lengths
        ]

    def shape(self, axes, batch, **lengths):
        return [eval(axis, self.sizes | lengths | {"B": batch}) for axis in axes]

    def rows(self, layout, length):
        """For each request, where its rows are in a tensor [B, length, ...] that is stored so."""
        own, longest = self.lengths[length], self.longest[length]
        if layout == "ragged":
            return [np.s_[a:b,] for a, b in itertools.pairwise(self.offsets(length))]
        left = layout == "left_padded"
        return [np.s_[b, longest - n :] if left else np.s_[b, :n] for b, n in enumerate(own)]

    def offsets(self, length):
        """Rows before the first request and after the last are no one's."""
        return np.cumsum([2, *self.lengths[length]], dtype=np.int32)

    def lay_out(self, parts, layout, length):
        rest = parts[0].shape[2:]
        rows = [self.offsets(length)[-1] + 3] if layout == "ragged" else self.padded(length)
        whole = blank((*rows, *rest), parts[0])
        for part, place in zip(parts, self.rows(layout, length), strict=True):
            whole[place] = part[0]
        return whole

    def padded(self, length):
        return [len(self.requests), self.longest[length]]

    def page_table(self, page):
        width = -(-self.longest["N"] // page) + 1
        table = np.random.default_rng(1).permutation(len(self.requests) * width)
        table = table.reshape(-1, width).astype(np.int32)
        for row, length in zip(table, self.lengths["N"], strict=True):
            row[-(-length // page) :] = 2**31 - 1
        return table

    def paged(self, parts, page):
        table = self.page_table(page)
        cache = blank((table.size, page, *parts[0].shape[2:]), parts[0])
        for row, part in zip(table, parts, strict=True):
            positions = np.arange(part.shape[1])
            cache[row[positions // page], positions % page] = part[0]
        return cache

    def stored(self, queries, keys, page):
        """The inputs of the program with these views."""
        inputs = dict(self.shared)
        for side, layout, length in (("query", queries, "S"), ("key", keys, "N")):
            if layout == "ragged":
                inputs[f"{side}_offsets"] = self.offsets(length)
            else:
                inputs[f"{side}_lengths"] = np.array(self.lengths[length], np.int32)
        if keys == "paged":
            inputs["page_table"] = self.page_table(page)
        for name in self.requests[0]:
            kind, axes = self.declared[name]
            parts = [request[name] for request in self.requests]
            if axes[1] == "N" and keys == "paged" and kind == "float":
                inputs[name] = self.paged(parts, page)
            elif axes[1] in "SN":
                layout = queries if axes[1] == "S" else keys
                inputs[name] = self.lay_out(parts, layout, axes[1])
            else:
                inputs[name] = blank(self.shape(axes, len(parts), **self.longest), parts[0])
                for whole, part in zip(inputs[name], parts, strict=True):
                    whole[tuple(map(slice, part.shape[1:]))] = part[0]
        return inputs
