"""Show the figures of compare: as plain text, as Markdown and as a chart."""
import math
from html import escape
from typing import TypedDict


class Case(TypedDict):
    name: str
    target: float | None
    ns: dict[str, float]  # the median of each column that gave a figure


class Group(TypedDict):
    name: str
    setup: str
    cases: list[Case]


class Figures(TypedDict):
    about: dict[str, str]
    groups: list[Group]


COLUMNS = {"ompi": "Open MPI", "ompi-ucx": "Open MPI on UCX", "mpich": "MPICH", "ours": "Oriel"}


def ratio(case: Case) -> float:
    """The best peer's time over ours, or 0 if either is missing."""
    peers = [ns for name, ns in case["ns"].items() if name != "ours"]
    ours = case["ns"].get("ours")
    return min(peers) / ours if peers and ours else 0


def is_short(case: Case) -> bool:
    return ratio(case) < (case["target"] or 0)


def verdict(case: Case) -> str:
    if not ratio(case):
        return "no figure"
    words = ["slower"] * (ratio(case) < 1) + ["short of target"] * is_short(case)
    return ", ".join(words)


def plain(group: Group) -> str:
    lines = [f"{group['name']}: {group['setup']}; ns per operation",
             f"{'case':20}" + "".join(f"{name:>14}" for name in COLUMNS) + "   best peer/ours"]
    for case in group["cases"]:
        row = "".join(f"{case['ns'][name]:14.1f}" if name in case["ns"] else f"{'-':>14}" for name in COLUMNS)
        lines.append(f"{case['name']:20}{row}" + (f"{ratio(case):17.2f}" if ratio(case) else ""))
    if short := [f"{case['name']} {ratio(case):.2f}<{case['target']:g}" for case in group["cases"] if is_short(case)]:
        lines.append("short: " + ", ".join(short))
    return "\n".join(lines) + "\n"


def markdown(figures: Figures) -> str:
    def row(*cells: str) -> str:
        return "| " + " | ".join(cells) + " |"

    def time(ns: float | None) -> str:
        return "-" if ns is None else f"{ns:,.{int(ns < 100)}f}"

    lines = ["Times are nanoseconds an operation. The ratio is the best peer's time over Oriel's.", "",
             row("case", *COLUMNS.values(), "ratio", "target", "loss"),
             row("---", *["---:"] * (len(COLUMNS) + 2), "---")]
    for group in figures["groups"]:
        lines.append(row(f"**{group['name']}**", *[""] * (len(COLUMNS) + 3)))
        for case in group["cases"]:
            lines.append(row(f"`{case['name']}`", *(time(case["ns"].get(name)) for name in COLUMNS),
                             f"{ratio(case):,.2f}" if ratio(case) else "-",
                             f"{case['target']:g}" if case["target"] else "-",
                             verdict(case) and f"**{verdict(case)}**"))
    return "\n".join([*lines, "", *(f"- {name}: {value}" for name, value in figures["about"].items())])


WIDTH, LEFT, RIGHT, TOP, ROW = 800, 170, 610, 78, 18
MOST = 100  # longer bars are cut, or one of them would flatten the rest
INK, GRID, MET, SHORT = "#1f2328", "#d8dee4", "#2f7ed8", "#e07b00"


def chart(figures: Figures) -> str:
    """Bars from 1 to each ratio. The chart has its own background, so it reads on any page."""
    cases = [case for group in figures["groups"] for case in group["cases"]]
    values = [value for case in cases for value in (ratio(case), case["target"]) if value]
    low, high = min([0.5, *values]) / 1.1, min(max([2, *values]) * 1.1, MOST)
    height = TOP + ROW * (len(cases) + 1.5 * len(figures["groups"])) + 26
    parts = []

    def x(value: float) -> float:
        return LEFT + (RIGHT - LEFT) * math.log(min(value, high) / low) / math.log(high / low)

    def text(at: float, y: float, words: str, anchor: str = "start", weight: str = "normal") -> None:
        parts.append(f'<text x="{at:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-weight="{weight}" '
                     f'fill="{INK}">{escape(words)}</text>')

    def box(at: float, y: float, width: float, depth: float, color: str) -> None:
        parts.append(f'<rect x="{at:.1f}" y="{y:.1f}" width="{width:.1f}" height="{depth:.1f}" fill="{color}"/>')

    title = "The best peer's time over Oriel's: right of 1, Oriel is faster"
    box(0, 0, WIDTH, height, "#ffffff")
    text(12, 22, title, weight="bold")
    for at, width, color, words in ((12, 12, MET, "meets its target"), (150, 12, SHORT, "short of it"), (260, 2, INK, "target")):
        box(at, 33, width, 12, color)
        text(at + width + 6, 43, words)
    text(WIDTH - 12, 43, f"log scale; bars are cut at {MOST}" if high == MOST else "log scale", "end")
    for tick in (step * 10.0 ** power for power in range(-4, 3) for step in (1, 2, 5)):
        if low <= tick <= high:
            box(x(tick) - 0.5, TOP - 4, 1, height - TOP - 18, INK if tick == 1 else GRID)
            for y in (TOP - 9, height - 8):
                text(x(tick), y, f"{tick:g}", "middle")

    y = TOP
    for group in figures["groups"]:
        text(12, y + 13, group["name"], weight="bold")
        for case in group["cases"]:
            y += ROW
            text(LEFT - 8, y + 13, case["name"], "end")
            if value := ratio(case):
                start, end = sorted((x(1), x(value)))
                box(start, y + 4, max(end - start, 1), 10, SHORT if is_short(case) else MET)
                text(RIGHT + 70, y + 13, f"{value:,.{2 * (value < 100)}f}", "end")
            if case["target"]:
                box(x(case["target"]) - 1, y + 1, 2, 16, INK)
            text(RIGHT + 78, y + 13, verdict(case).replace(" of target", ""))
        y += 1.5 * ROW
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height:g}" '
                      f'viewBox="0 0 {WIDTH} {height:g}" role="img" font-family="sans-serif" font-size="12">',
                      f"<title>{escape(title)}</title>", *parts, "</svg>\n"])
