"""Whether a choice of entries is a top-k or a top-p, up to rounding at the cut."""

from dataclasses import dataclass

import torch
from torch import Tensor

#: How far the mass of a top-p may be from p.
MASS_SLACK = 1e-5


class WrongResult(AssertionError):
    pass


def require(right: Tensor, fault: str) -> None:
    """`right` has an element for each row."""
    if not right.all():
        wrong = (~right).nonzero()
        raise WrongResult(f"{fault}: {len(wrong)} of {right.numel()} rows, as {wrong[:4].tolist()}")


def members(lists: Tensor, entries: int) -> Tensor:
    """Lists [..., K] in any order, padded with -1, as sets [..., entries]."""
    require(((lists >= -1) & (lists < entries)).all(-1), "a list has an id out of range")
    found = lists.new_zeros(*lists.shape[:-1], entries + 1, dtype=torch.bool)
    found = found.scatter(-1, lists.long() + 1, True)[..., 1:]
    require(found.sum(-1) == (lists >= 0).sum(-1), "a list repeats an id")
    return found


def require_ascending(lists: Tensor) -> None:
    order = lists.masked_fill(lists < 0, torch.iinfo(lists.dtype).max)
    require((order.diff() >= 0).all(-1), "a list does not ascend, with its padding last")


@dataclass(frozen=True)
class Ranking:
    #: [..., P] in f64: -inf for an entry that is no candidate, +inf for a forced one.
    scores: Tensor
    k: int
    p: float | None = None
    #: The rounding that a score may carry, relative to the root mean square of its row.
    rounding: float = 0

    @property
    def candidates(self) -> Tensor:
        return self.scores > -torch.inf

    def best(self) -> Tensor:
        """The exact choice, as sets."""
        ordered, order = self.scores.sort(descending=True, stable=True)
        keep = ordered > -torch.inf
        keep[..., self.k :] = False
        if self.p is not None and self.p < 1:
            mass = ordered.softmax(-1)
            keep &= mass.cumsum(-1) - mass < self.p
        return keep.scatter(-1, order, keep)

    def check(self, chosen: Tensor) -> None:
        require(~(chosen & ~self.candidates).any(-1), "an entry is chosen that is no candidate")
        count, most = chosen.sum(-1), self.candidates.sum(-1).clamp(max=self.k)
        if self.p is None or self.p == 1:
            require(count == most, "the number of chosen entries is wrong")
        else:
            require(count <= most, "more entries are chosen than fit")
            mass = self.scores.softmax(-1).nan_to_num()
            total, least = (mass * chosen).sum(-1), mass.masked_fill(~chosen, 1).amin(-1)
            slack = MASS_SLACK + self._slack()
            require((total >= self.p - slack) | (count == most), "the chosen mass is below p")
            require(total - least < self.p + slack, "fewer entries would reach p")
        if chosen.shape[-1]:
            lowest = self.scores.masked_fill(~chosen, torch.inf).amin(-1)
            dropped = self.scores.masked_fill(chosen, -torch.inf).amax(-1)
            require(dropped <= lowest + self._slack(), "a dropped entry beats a chosen one")

    def _slack(self) -> Tensor:
        finite = self.scores.isfinite()
        squares = self.scores.masked_fill(~finite, 0).square().sum(-1)
        return self.rounding * (squares / finite.sum(-1).clamp(min=1)).sqrt()
