"""Draws the pictures in docs/images. Run it as `benches/run chart`."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from harness import files, icefold
from harness.data import synthetic
from harness.dataset import Dataset
from harness.settings import Settings

WIDTH = 800
OURS, THEIRS, INK, FAINT = "#1672b8", "#aab4be", "#1f2328", "#59636e"
TOOLS = {
    "icefold": "Icefold",
    "delta-rs": "delta-rs",
    "spark": "Spark",
    "polars": "Polars",
    "duckdb": "DuckDB sort",
    "copy": "Plain copy",
}
WORKLOADS = {
    "ssb-zorder": "Z-order, flat SSB, 32 MB files",
    "text-zorder": "Z-order, long strings and nested columns",
    "ssb-sort": "Sort, flat SSB",
    "text-sort": "Sort, long strings and nested columns",
    "ssb-binpack": "Bin-pack, flat SSB",
    "text-binpack": "Bin-pack, long strings and nested columns",
    "narrow-zorder": "Z-order, narrow table",
    "tiny-files": "Bin-pack, tiny files",
}
KEYS = ("a", "b")
LAYOUTS = ("BINPACK", "SORT BY a, b", "ZORDER BY a, b", "HILBERT BY a, b")
LAYOUT_FILES = 24


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{content}</text>'


def box(x: float, y: float, width: float, height: float, style: str = "") -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" {style}/>'


def save(path: Path, title: str, height: float, elements: list[str]) -> None:
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height:.0f}" '
        f'viewBox="0 0 {WIDTH} {height:.0f}" font-family="sans-serif" font-size="12" fill="{INK}">'
    )
    # The white ground keeps the text legible on a dark page.
    lines = [
        head,
        f"<title>{title}</title>",
        box(0, 0, WIDTH, height, 'fill="#fff"'),
        *elements,
        "</svg>",
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    print(path)


def bars(x: float, y: float, title: str, seconds: dict[str, float]) -> Iterator[str]:
    yield text(x, y, title, 'font-weight="bold"')
    for row, (tool, time) in enumerate(sorted(seconds.items(), key=lambda item: item[1])):
        top, length = y + 10 + 20 * row, max(1, 230 * time / max(seconds.values()))
        yield text(x + 78, top + 11, TOOLS[tool], 'text-anchor="end"')
        yield box(x + 86, top, length, 14, f'fill="{OURS if tool == "icefold" else THEIRS}"')
        yield text(x + 92 + length, top + 11, f"{time:.1f} s")


def performance(settings: Settings) -> None:
    report = json.loads((settings.results / "rewrite.json").read_text())
    panels = []
    for workload, title in WORKLOADS.items():
        records = [
            each
            for each in report["results"]
            if each["workload"] == workload and "error" not in each
        ]
        if records:
            panels.append((title, {each["tool"]: each["median_seconds"] for each in records}))
    elements: list[str] = []
    y = 28
    for start in range(0, len(panels), 2):
        pair = panels[start : start + 2]
        for column, (title, seconds) in enumerate(pair):
            elements += bars(16 + column * WIDTH / 2, y, title, seconds)
        y += 38 + 20 * max(len(seconds) for _, seconds in pair)
    cores = report["hardware"]["cores"]
    caption = f"Median seconds on {cores} cores; shorter is better. Each panel has its own scale."
    elements.append(text(16, y - 6, caption, f'fill="{FAINT}"'))
    save(
        settings.images / "performance.svg",
        "Time of a rewrite, by tool and workload",
        y + 8,
        elements,
    )


def boxes(x: float, y: float, side: float, title: str, output: list[files.File]) -> Iterator[str]:
    scale = side / synthetic.KEY_RANGE
    yield text(x + side / 2, y - 10, title, 'text-anchor="middle" font-weight="bold"')
    yield f'<g fill="{OURS}" fill-opacity=".14" stroke="{OURS}">'
    for file in output:
        (left, right), (bottom, top) = (file.bounds[key] for key in KEYS)
        yield box(
            x + left * scale, y + side - top * scale, (right - left) * scale, (top - bottom) * scale
        )
    yield "</g>"
    yield text(x + side / 2, y + side + 14, KEYS[0], 'text-anchor="middle" font-style="italic"')
    yield text(x - 12, y + side / 2, KEYS[1], 'font-style="italic"')
    for row, key in enumerate(KEYS):
        # The keys are uniform, so a box's width is the chance that a point filter hits it.
        widths = [
            (file.bounds[key][1] - file.bounds[key][0]) / synthetic.KEY_RANGE for file in output
        ]
        share = fmean(widths, [file.rows for file in output])
        caption = f"filter on {key} reads {share:.0%}"
        yield text(
            x + side / 2, y + side + 34 + 16 * row, caption, f'text-anchor="middle" fill="{FAINT}"'
        )


def layouts(settings: Settings) -> None:
    dataset = Dataset(settings, synthetic.LAYOUTS)
    target = sum(file.size for file in files.of_iceberg(dataset.load())) // LAYOUT_FILES
    elements: list[str] = []
    for column, clause in enumerate(LAYOUTS):
        dataset.restore()
        icefold.run(settings, icefold.optimize(dataset.name, clause, target))
        elements += boxes(
            24 + 196 * column, 34, 168, clause, files.of_iceberg(dataset.load(), KEYS)
        )
    save(
        settings.images / "layouts.svg",
        "Bounding boxes of a table's files on two keys",
        266,
        elements,
    )


def main() -> None:
    pictures = {"performance": performance, "layouts": layouts}
    parser = argparse.ArgumentParser(prog="benches/run chart", description=__doc__)
    parser.add_argument("--only", choices=pictures)
    parser.add_argument(
        "--shrink", type=float, default=1.0, help="draw a shrunken run, beside its data"
    )
    arguments = parser.parse_args()
    for name, draw in pictures.items():
        if arguments.only in (None, name):
            draw(Settings(arguments.shrink))


if __name__ == "__main__":
    main()
