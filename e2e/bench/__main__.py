"""Measures operators on a real API server, and writes results.json, results.md and chart.svg.

Ours is OPERATOR_BINARY. Upstream runs when UPSTREAM_BINARY and UPSTREAM_MANIFESTS are set. A run replaces the
figures that it measures in the output folder and keeps the others, so a table can be filled in several runs.
"""

import argparse
import os
import re
import shlex
import sys
from dataclasses import asdict
from pathlib import Path

from harness import ROOT, STANDALONE, operator_binary
from harness.shell import say
from harness.tools import KUBERNETES

from . import chart, runner, table
from .results import BARE, OURS, TUNED, UPSTREAM, Results, Sizes
from .stage import Contender

TUNING = ["--kube-api-qps=5000", "--kube-api-burst=5000", "--controller-threads=16"]


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=runner.WORKLOADS, metavar="NAME", help=f"of {', '.join(runner.WORKLOADS)}")
    add("--all", action="store_true", help=f"every workload, not only {', '.join(runner.USUAL)}; and {UPSTREAM} too")
    add("--only", nargs="+", metavar="NAME", help=f"of {OURS}, {BARE}, {TUNED}, {UPSTREAM}, and those of --operator")
    add(
        "--operator",
        nargs=3,
        action="append",
        default=[],
        metavar=("NAME", "COMMAND", "OVERLAY"),
        help="one more operator: its binary with any flags, and its kustomize folder",
    )
    add("--scale", type=float, default=1.0, help="a fraction of the workloads' full sizes")
    add("--repeat", type=int, default=3, help=f"the median of this many runs of {', '.join(runner.REPEATED)}")
    add("--timeout", type=float, default=1200, help="seconds after which a workload has failed")
    add("--output", type=Path, default=ROOT / "target/bench", help="by default target/bench")
    add("--merge", nargs="+", type=Path, metavar="JSON", help="run nothing; add these results to the output")
    return parser


def contenders(arguments: argparse.Namespace) -> list[Contender]:
    known = [Contender(name, operator_binary(), STANDALONE) for name in (OURS, BARE)]
    if os.environ.get("UPSTREAM_BINARY") and os.environ.get("UPSTREAM_MANIFESTS"):
        binary = Path(os.environ["UPSTREAM_BINARY"]).resolve(strict=True)
        overlay = Path(os.environ["UPSTREAM_MANIFESTS"]).resolve(strict=True) / "overlays/standalone"
        known += [Contender(TUNED, binary, overlay, TUNING), Contender(UPSTREAM, binary, overlay)]
    else:
        say("UPSTREAM DOES NOT RUN: set UPSTREAM_BINARY and UPSTREAM_MANIFESTS")
    for name, command, folder in arguments.operator:
        program, *flags = shlex.split(command)
        known.append(Contender(name, Path(program).resolve(strict=True), Path(folder).resolve(strict=True), flags))
    names = [contender.name for contender in known]
    if len(set(names)) < len(names):
        raise ValueError(f"--operator needs a name of its own, but the contenders are {', '.join(names)}")
    if unknown := set(arguments.only or []) - set(names):
        raise ValueError(f"--only names {', '.join(unknown)}, but the contenders are {', '.join(names)}")
    # With its defaults, upstream takes minutes for what the others do in seconds.
    chosen = arguments.only or [name for name in names if arguments.all or name != UPSTREAM]
    return [contender for contender in known if contender.name in chosen]


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}, Kubernetes {KUBERNETES}"
    )


def write(results: Results, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    judged = [row for row in table.rows(Sizes(results.scale)) if row.limit is not None]
    results.save(folder / "results.json", targets={row.measure: asdict(table.judge(row, results)) for row in judged})
    (folder / "results.md").write_text(table.markdown(results))
    (folder / "chart.svg").write_text(chart.svg(results))


def main(arguments: argparse.Namespace) -> int:
    stored = arguments.output / "results.json"
    sources = [Results.load(file) for file in [*([stored] if stored.exists() else []), *(arguments.merge or [])]]
    fresh = Results(machine(), arguments.scale)
    # Results that do not belong together are refused now, and not after the run.
    results, *others = sources if arguments.merge else [*sources, fresh]
    for other in others:
        results.merge(other)
    failures = []
    if not arguments.merge:
        workloads = arguments.workloads or (runner.WORKLOADS if arguments.all else runner.USUAL)
        for heat in runner.schedule(workloads, contenders(arguments), arguments.repeat):
            if not runner.run(heat, fresh, arguments.timeout):
                failures.append(heat)
                results.forget(heat.workload, heat.names)
            results.merge(fresh)
            write(results, arguments.output)
    write(results, arguments.output)
    print(table.markdown(results))
    for heat in failures:
        say(f"FAILED: {heat}")
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main(parser().parse_args()))
    except (ValueError, FileNotFoundError) as error:
        sys.exit(f"bench: {error}")
