"""The README's chart: a panel of bars for each headline measure, for light and dark pages."""

from html import escape

from .results import Results, Sizes
from .table import TITLES, show

WIDTH, PANEL, LABELS, LONGEST_BAR, LINE = 860, 430, 134, 205, 24
STYLE = (
    "text{font:13px system-ui,sans-serif;fill:#1f2328}.title{font-weight:600;font-size:14px}"
    ".page{fill:#fff}.bar{fill:#afb8c1}.bar.ours{fill:#0969da}text.ours{font-weight:600}"
    "@media(prefers-color-scheme:dark){text{fill:#e6edf3}.page{fill:#0d1117}.bar{fill:#57606a}.bar.ours{fill:#4493f8}}"
)


def svg(results: Results) -> str:
    size = Sizes(results.scale).of
    headlines = [
        ("large.seconds", f"Time to start one job of {size(1000):,} pods", "s"),
        ("burst.seconds", f"Time to start {size(250):,} jobs of 4 pods", "s"),
        ("resident.memory", f"Memory with {size(2000):,} running jobs", "MB"),
        ("resident.restart", "Operator restart with those, to the next pod", "s"),
    ]
    panels = [
        (title, unit, figures)
        for measure, title, unit in headlines
        if (figures := {name: figure for name in TITLES if (figure := results.median(name, measure))})
    ]
    shapes, top = [], 8
    for first in range(0, len(panels), 2):
        pair = panels[first : first + 2]
        for column, panel in enumerate(pair):
            shapes.append(f'<g transform="translate({16 + column * PANEL},{top})">\n{_panel(*panel)}</g>\n')
        top += LINE * max(len(figures) for _, _, figures in pair) + 48
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {top}" width="{WIDTH}" role="img">\n'
        f"<title>Benchmark results; shorter bars are better</title>\n<style>{STYLE}</style>\n"
        f'<rect class="page" width="{WIDTH}" height="{top}" rx="6"/>\n{"".join(shapes)}</svg>\n'
    )


def _panel(title: str, unit: str, figures: dict[str, float]) -> str:
    shapes = [f'<text class="title" y="18">{escape(title)}</text>']
    for line, (name, figure) in enumerate(figures.items()):
        y, length = 30 + line * LINE, max(2, round(LONGEST_BAR * figure / max(figures.values())))
        shapes += [
            f'<text class="{name}" y="{y + 13}">{TITLES[name]}</text>',
            f'<rect class="bar {name}" x="{LABELS}" y="{y}" width="{length}" height="17" rx="2"/>',
            f'<text class="{name}" x="{LABELS + length + 6}" y="{y + 13}">{show(figure, unit)}</text>',
        ]
    return "\n".join(shapes) + "\n"
