"""The sweep, and the way from the benchmarks' records to the page of figures."""

import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from xml.etree import ElementTree

import pytest
import torch

from benchmarks import contenders, document, models, patterns, plot, reference, report
from benchmarks.records import read_records, write_records
from benchmarks.rows import ROWS
from benchmarks.sweep import ahead, findings, runner
from benchmarks.sweep.points import POINTS, Point
from benchmarks.worker import Result

CLAIMS = {"workspace": "Forward", "growth": "At ten times", "padding": "Fewer than 64"}


def timed(point, ms, **more):
    named = {"id": point.name, "series": point.series, "sizes": point.sizes}
    return named | {"ms": ms, "limit_ms": 1, "share": 1 / ms, "bound": "L2"} | more


def sized(ms, **sizes):
    return timed(Point("latent", patterns.latent, sizes), ms)


def row(name, ms, peer_ms, variant="default"):
    ours = Result(variant, "card", 10**12, [ms], ms / 4, "memory", overlap=0.5, independent_ms=ms)
    return report.record(name, ours, [Result(str(ROWS[name].peer), "card", None, [peer_ms])])


def all_records():
    """Dense attention takes a millisecond for 4096 tokens, and we always do."""
    points = [
        timed(p, p.sizes["N"] / 4096 if p.mode == "dense" else 1, workspace=1, keys_and_lists=0)
        for p in POINTS
    ]
    return [*points, *(row(name, 2, 10) for name in ROWS), row("window", 3, 10, "deterministic")]


def holds(claim, *records):
    (verdict,) = (v for v in findings.verdicts(records) if v.claim.startswith(CLAIMS[claim]))
    return verdict.holds


def test_verdicts():
    record = sized(1, N=8) | {"keys_and_lists": 5}
    assert holds("workspace", record | {"workspace": (256 << 20) + 5})
    assert not holds("workspace", record | {"workspace": (256 << 20) + 6})
    short, long = sized(2, N=100) | {"flops": [1, 0, 5]}, sized(8, N=1003) | {"flops": [4, 0, 5]}
    assert holds("growth", short, long, sized(99, N=1000, K=1) | {"flops": [1, 0, 1]})
    assert not holds("growth", short, long | {"ms": 10})
    assert holds("padding", sized(1, N=8, H=16), sized(1, N=8, H=64), sized(9, N=8, H=96))
    assert not holds("padding", sized(2, N=8, H=48), sized(1, N=8, H=64))


def test_cliffs_come_worst_first():
    records = [sized(ms, N=8) for ms in (3, 2, 5, 1)] + [{"series": "latent", "failure": "wrong"}]
    assert [record["ms"] for record in findings.cliffs(records)] == [5, 3]


@pytest.mark.parametrize(
    ("ratios", "length"),
    [
        ((0.25, 0.5, 2), "8,000"),
        ((1.5, 0.5, 2), "8,000"),
        ((1.5, 2, 3), "below 1,000"),
        ((0.5, 2, 0.9), "above 16,000"),
    ],
)
def test_crossover(ratios, length):
    assert findings.crossover(list(zip((1000, 4000, 16000), ratios, strict=True))) == length


def test_a_lost_row_stands_out():
    page = "Before\n<!-- rows window blocks -->\nstale\n<!-- end -->\nAfter\n"
    filled = document.fill(page, [row("window", 9, 9), row("window", 2, 5), row("blocks", 4, 3)])
    assert "| 2.00 | 500 | 25% (memory) | Flex | 5.00 | 2.50 | 1.45 |" in filled
    assert "| 4.00 | 250 | 25% (memory) | Flex | 3.00 | **0.75** | 1.35 |" in filled
    assert re.fullmatch(r"Before\n<!-- rows[^\n]*\n\n(\|.*\n){4}\n<!-- end -->\nAfter\n", filled)
    assert document.fill(filled, []) == filled
    with pytest.raises(ValueError, match=r"but not .*blocks"):
        document.fill(filled, [row("window", 2, 5)])


def test_every_region_of_the_page_is_filled_and_every_row_shown():
    page = re.sub(
        r"-->\n(?:(?!<!--).)*<!-- end",
        "-->\nSTALE\n<!-- end",
        document.PAGE.read_text(),
        flags=re.S,
    )
    filled = document.fill(page, all_records())
    assert "STALE" in page
    assert "STALE" not in filled
    assert [name for name in ROWS if f"| `{name}` | {ROWS[name].about} |" not in filled] == []
    assert "| `glm5_next` | 64 x 256 | 4,100 | below 16,384 | 256.0 at 1,048,576 |" in filled


def test_plot(tmp_path):
    pytest.importorskip("matplotlib")
    plot.draw([record for record in all_records() if "series" in record], tmp_path / "plot.svg")
    texts = {text.strip() for text in ElementTree.parse(tmp_path / "plot.svg").getroot().itertext()}
    assert {"glm5_next", "moba", "1K", "1M"} <= texts


def test_records_carry_a_version(tmp_path):
    path, records = tmp_path / "records.json", [row("window", 2, 5), sized(1, N=8)]
    write_records(path, records)
    assert read_records(path) == records
    path.write_text('{"version": 2, "records": []}')
    with pytest.raises(ValueError, match="version 1"):
        read_records(path)


def test_points_have_their_own_names():
    assert len({point.name for point in POINTS}) == len(POINTS)


def test_a_backward_is_compiled_ahead_with_its_forward():
    point = Point("", patterns.window, {"N": 64}, "backward")
    forward, backward = (program for program, _ in ahead.calls(point))
    assert "out" in forward.outputs
    assert backward.outputs == ("d_q", "d_k", "d_v")


def sweep_with_failures():
    window = Point("window", patterns.window, {"N": 24, "H": 2, "G": 1, "D": 16, "window": 5})
    glm5 = {"S": 16, "N": 48, **models.SMALL["glm5_next"]}
    points = [
        replace(window, sizes=window.sizes | {"H": 3, "G": 2}),
        replace(window, model=lambda draw, **sizes: os._exit(3)),
        replace(window, mode="backward"),
        Point("prefill", models.glm5_next, glm5, "chunks"),
    ]
    return list(runner.run(points, runner.Options("cpu", jobs=1, timeout=60)))


def test_the_sweep_goes_on_after_a_failure():
    # The sweep forks, which autograd refuses in a process that has used it beside a GPU.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        refused, ended, *others = pool.submit(sweep_with_failures).result()
    assert "Error" in refused["failure"]
    assert ended["failure"] == "the process ended"
    assert [0 < record["error"] < 1e-2 for record in others] == [True, True]


def test_a_peers_mask_is_the_same_in_pieces(monkeypatch):
    from torch.nn.attention.flex_attention import create_block_mask

    monkeypatch.setattr(contenders, "MASK_ROWS", 256)
    keep = reference.mask(patterns.window(models.Draw(1, 700, 900, "cpu"), 300, H=1, G=1))
    whole = create_block_mask(keep, None, None, 700, 900, "cpu").as_tuple()
    torch.testing.assert_close(
        contenders.block_mask(keep, 700, 900, "cpu").as_tuple()[:-1], whole[:-1]
    )
