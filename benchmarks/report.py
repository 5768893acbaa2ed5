"""Results as JSON records and as lines of a table."""

from dataclasses import asdict
from typing import Any

from benchmarks.rows import ROWS
from benchmarks.worker import Result

FORMAT_VERSION = 1
_LINE = "{:<14}{:>8}{:>9}{:>9}{:>9}  {:<11}{:>8}{:>7}{:>7}  {}"
HEADER = _LINE.format(
    "row", "ms", "TFLOP/s", "error", "host us", "peer", "ms", "ratio", "floor", "variant"
)


def _figures(result: Result) -> dict[str, Any]:
    tflops = result.flops / result.ms / 1e9 if result.ms and result.flops else None
    return asdict(result) | {"ms": result.ms, "tflops": tflops}


def record(row: str, ours: Result, peers: list[Result]) -> dict[str, Any]:
    """The ratio is to the peer that the row's floor is about. Any others are listed beside it."""
    peer = next((peer for peer in peers if peer.name == ROWS[row].peer), None)
    if not peer and (published := ROWS[row].published_ms) and ours.card != "cpu":
        peer = Result(str(ROWS[row].peer), "published", ours.flops, [published])
    return {
        "id": row,
        "card": ours.card,
        "ours": _figures(ours),
        "peer": _figures(peer) if peer else None,
        "other_peers": [_figures(other) for other in peers if other is not peer],
        "ratio": peer.ms / ours.ms if peer and peer.ms and ours.ms else None,
        "floor": ROWS[row].floor,
        "error": ours.error,
    }


def _cell(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def lines(entry: dict[str, Any]) -> list[str]:
    ours, peer = entry["ours"], entry["peer"] or {}
    text = [
        _LINE.format(
            entry["id"],
            _cell(ours["ms"], "#.4g"),
            _cell(ours["tflops"], ".0f"),
            _cell(ours["error"], ".1e"),
            _cell(ours["host_us"], ".0f"),
            peer.get("name", "-"),
            _cell(peer.get("ms"), "#.4g"),
            _cell(entry["ratio"], ".2f"),
            _cell(entry["floor"], ".2f"),
            ours["name"],
        )
    ]
    text += [f"  {o['name']}: {o['ms']:.3f} ms" for o in entry["other_peers"] if o["ms"]]
    if ours["independent_ms"]:
        text.append(
            f"  neighbours share {ours['overlap']:.0%} of their keys; with independent queries: "
            f"{ours['independent_ms']:.3f} ms, peer {_cell(peer.get('independent_ms'), '.3f')}"
        )
    for result in (ours, peer, *entry["other_peers"]):
        for kernel in result.get("kernels", ()):
            name = f"{result['name'][:11]}: {kernel['name'][:60]}"
            text.append(f"{kernel['ms']:21.4f} {kernel['launches']:4} x {name}")
        if result.get("failure"):
            text.append(f"  {result['name']} FAILED: {result['failure'][:1000]}")
    return text
