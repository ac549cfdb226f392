"""The one table: every measure, and how our operator stands against its target."""

from dataclasses import dataclass

from .results import BARE, OURS, TUNED, UPSTREAM, Results, Sizes

TITLES = {OURS: "This operator", UPSTREAM: "Upstream, defaults", TUNED: "Upstream, tuned", BARE: "Bare client"}


@dataclass(frozen=True)
class Row:
    measure: str
    title: str
    unit: str
    # The most that ours may take: a figure, or with `against` a multiple of that contender's.
    limit: float | None = None
    against: str | None = None


@dataclass(frozen=True)
class Verdict:
    target: str
    ratio: float | None
    met: bool | None


def rows(sizes: Sizes) -> list[Row]:
    pods, burst, few, many, crowd = (f"{sizes.of(full):,}" for full in (1000, 250, 200, 2000, 10_000))
    return [
        Row("large.seconds", f"**One job of {pods} pods**, until its pods and Services exist", "s", 1.4, BARE),
        Row("large.server", "The API server's CPU meanwhile", "s"),
        Row("large.cpu", "The operator's CPU", "s", 0.35, TUNED),
        Row("large.writes", "API writes per pod", ""),
        Row("large.behind", "A job of 4 pods just behind it", "s", 1),
        Row("large.midway", "A job of 4 pods when half of it exists", "s"),
        Row("shared.seconds", "The same with `serviceMode: Shared`", "s", 1.4, BARE),
        Row("shared.server", "The API server's CPU meanwhile", "s"),
        Row("burst.seconds", f"**{burst} jobs of 4 pods**, until their pods and Services exist", "s", 0.9, TUNED),
        Row("burst.server", "The API server's CPU meanwhile", "s"),
        Row("burst.cpu", "The operator's CPU", "s", 0.35, TUNED),
        Row("burst.writes", "API writes per pod", ""),
        Row("burst.finish_seconds", "From there until all have run and succeeded", "s"),
        Row("burst.total_cpu", "CPU from start to finish", "s"),
        Row("burst.total_writes", "API writes per pod from start to finish", ""),
        Row("restart.seconds", f"**A whole-job restart of {pods} pods**, until the new ones exist", "s"),
        Row("restart.writes", "API writes per pod", ""),
        Row("resident.idle", "**Memory** with no jobs", "MB"),
        Row("resident.few_memory", f"With {few} running jobs of 10 pods", "MB"),
        Row("resident.memory", f"With {many} of them", "MB", 0.06, TUNED),
        Row("resident.peak", f"With {many}, at its peak", "MB", 0.1, TUNED),
        Row("resident.memory_growth", "Added memory for ten times the jobs", "×", 10),
        Row("foreign.added", f"Added by {crowd} pods that belong to no job", "MB", 0.5),
        Row("finished.each", f"Added by each of {crowd} finished jobs", "kB", 3),
        Row("tensorflow.added", f"Added at the peak by a TFJob of {pods} workers", "MB"),
        Row("tensorflow.growth", "That, against a TFJob a quarter the size", "×", 4),
        Row("resident.few_restart", f"**An operator restart** with {few} running jobs, to the next pod", "s"),
        Row("resident.restart", f"With {many} of them", "s", 0.25, TUNED),
        Row("resident.restart_growth", "Time for ten times the jobs", "×", 10),
        Row("finished.writes", f"API writes after a restart with {crowd} finished jobs", "", 0),
        Row("webhook.median", "**Webhook** at 200 requests a second, median", "ms"),
        Row("webhook.p99", "99th percentile", "ms", 5),
        Row("throttled.seconds", f"**Under 429s**, {sizes.of(100):,} jobs of 4 pods", "s"),
        Row("throttled.refused", "Requests refused, per pod", "", 1),
    ]


def judge(row: Row, results: Results) -> Verdict:
    ours = results.median(OURS, row.measure)
    if row.limit is None:
        return Verdict("", None, None)
    if row.against is None:
        return Verdict(f"≤ {row.limit:g}{suffix(row.unit)}", None, None if ours is None else ours <= row.limit)
    target = f"≤ {row.limit:g}× {'bare' if row.against == BARE else 'tuned'}"
    theirs = results.median(row.against, row.measure)
    if ours is None or not theirs:
        return Verdict(target, None, None)
    return Verdict(target, round(ours / theirs, 3), ours / theirs <= row.limit)


def suffix(unit: str) -> str:
    return unit if unit in {"", "×"} else f" {unit}"


def show(figure: float | None, unit: str) -> str:
    if figure is None:
        return ""
    decimals = 0 if abs(figure) >= 100 or figure == 0 else 1 if abs(figure) >= 10 else 2
    return f"{figure:,.{decimals}f}{suffix(unit)}"


def markdown(results: Results) -> str:
    contenders = [name for name in {**TITLES, **results.samples} if name in results.samples]
    header = ["", *(TITLES.get(name, name) for name in contenders), "Target", "Ratio", "Met"]
    lines = [header, ["---", *["--:"] * len(contenders), "---", "--:", "---"]]
    for row in rows(Sizes(results.scale)):
        figures = [show(results.median(name, row.measure), row.unit) for name in contenders]
        if any(figures):
            verdict = judge(row, results)
            ratio = "" if verdict.ratio is None else f"{verdict.ratio:.3g}×"
            lines.append(
                [row.title, *figures, verdict.target, ratio, {True: "yes", False: "**no**", None: ""}[verdict.met]]
            )
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines) + f"\nMeasured on {results.machine}.\n"
