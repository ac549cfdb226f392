"""Redraws docs/images/ui.png from a job on real nodes: `e2e/run python e2e/ui_picture.py`, as root."""

import signal
import tempfile
from pathlib import Path

from harness import OPERATOR_IMAGE, ROOT, Cluster, Namespace, OperatorPod, until, web_page
from harness.eventful import EventfulJob
from harness.tools import chromium


def live_through_faults(owl: EventfulJob) -> None:
    owl.resume()
    owl.crash(3, signal.SIGKILL)
    owl.ledger.await_step(120)
    owl.send(0, signal.SIGSTOP)
    until("the stall is found", lambda: owl.job.status().get("blocked", {}).get("reason") == "Stalled", 120)
    owl.send(0, signal.SIGCONT)
    owl.crash(1, signal.SIGSEGV)
    owl.ledger.await_step(400)
    owl.trouble("data", 2, 0.6)
    until("the slow rank is found", lambda: "SlowRank" in owl.warnings(), 120)
    owl.ledger.await_step(owl.ledger.step() + 60)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Cluster(nodes=2) as cluster:
        OperatorPod(cluster).deploy(f"--agent-image={OPERATOR_IMAGE}")
        live_through_faults(EventfulJob(Namespace(cluster, "vision"), Path(folder)))
        with (
            web_page.PageServer(cluster.write_kubeconfig(cluster.admin_token, "vision")) as server,
            web_page.launched(chromium() or "chromium") as browser,
            web_page.window(browser, device_scale_factor=1.5) as page,
        ):
            page.goto(server.address("/jobs/vision/pytorchjob/owl"))
            page.get_by_role("option", name="slow").wait_for()
            page.wait_for_timeout(1000)
            ranks = page.get_by_role("region", name="Ranks", exact=True).bounding_box()
            assert ranks
            page.set_viewport_size({"width": web_page.WIDE["width"], "height": int(ranks["y"] + ranks["height"]) + 14})
            page.screenshot(path=ROOT / "docs/images/ui.png")


if __name__ == "__main__":
    main()
