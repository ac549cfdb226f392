"""Redraws docs/images/status.svg from a job on real nodes: `e2e/run python e2e/status_picture.py`, as root."""

import re
import time
from html import escape

from harness import OPERATOR_IMAGE, ROOT, Cluster, Namespace, OperatorPod, job, operator_binary, until

COLOURS = {"31": "#ff7b72", "32": "#7ee787", "33": "#e3b341", "36": "#79c0ff", "2": "#8b949e"}
CHARACTER_WIDTH, LINE_HEIGHT, MARGIN = 8.4, 20, 20
# One rank runs out of memory in the first attempt.
SCRIPT = """
case $TRAINING_ATTEMPT$HOSTNAME in 0*worker-1)
  sleep 8; echo "step 1200: loading shard 7 of 64" >/dev/termination-log; exec tail /dev/zero;;
esac
trap exit TERM; sleep 600 & wait"""


def spans(line: str) -> str:
    """A line with terminal colours as SVG text."""
    text, style = "", ""
    for code, words in re.findall(r"\x1b\[(\d+)m|([^\x1b]+)", line):
        if words:
            text += f"<tspan{style}>{escape(words)}</tspan>"
        else:
            style = (
                "" if code == "0" else style + (' font-weight="bold"' if code == "1" else f' fill="{COLOURS[code]}"')
            )
    return text


def picture(lines: list[str]) -> str:
    width = round(max(len(re.sub(r"\x1b\[\d+m", "", line)) for line in lines) * CHARACTER_WIDTH) + 2 * MARGIN
    height = len(lines) * LINE_HEIGHT + 2 * MARGIN
    rows = (
        f'<text x="{MARGIN}" y="{MARGIN + 15 + number * LINE_HEIGHT}" xml:space="preserve">{spans(line)}</text>\n'
        for number, line in enumerate(lines)
        if line
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        ' font-family="ui-monospace,Menlo,Consolas,DejaVu Sans Mono,monospace" font-size="14" fill="#e6edf3">\n'
        f'<rect width="100%" height="100%" rx="8" fill="#0d1117"/>\n{"".join(rows)}</svg>\n'
    )


def main() -> None:
    with Cluster(nodes=2) as cluster:
        OperatorPod(cluster).deploy(f"--agent-image={OPERATOR_IMAGE}")
        container = {"command": ["sh", "-c", SCRIPT], "resources": {"limits": {"memory": "64Mi"}}}
        policy = {"backoffLimit": 5, "failurePolicy": {"restartScope": "Job"}}
        owl = Namespace(cluster, "vision").submit(
            job("PyTorchJob", {"Master": 1, "Worker": 3}, run=policy, container=container)
        )
        until(
            "the job runs again", lambda: owl.status().get("attempt") == 1 and owl.status().get("ready") == "4/4", 180
        )
        time.sleep(10)
        shown = cluster.run("env", "CLICOLOR_FORCE=1", operator_binary(), "status", "owl", "-n", "vision").stdout
    (ROOT / "docs/images/status.svg").write_text(
        picture(["\x1b[2m$\x1b[0m kubectl train status owl", *shown.splitlines()])
    )


if __name__ == "__main__":
    main()
