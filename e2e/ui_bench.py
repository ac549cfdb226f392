"""Measures how soon the web page shows many jobs, and a large one, in a real Chromium on a real API server."""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from playwright.sync_api import Browser

from bench.meters import memory_mb
from bench.stage import Plane
from harness import Namespace, Object, Operator, hardware, install, job, until, web_page
from harness.shell import step
from harness.tools import chromium

REQUESTS_AT_ONCE = 8
# Of about the size that users write.
CONTAINER = {
    "command": ["torchrun", "train.py", *(f"--option-{number}=value" for number in range(10))],
    "env": [{"name": f"SETTING_{number}", "value": "value"} for number in range(10)],
}


def training_job(name: str, pods: int, gpus: int) -> Object:
    container = CONTAINER | hardware.gpus(gpus)
    return job("JAXJob", {"Worker": pods}, name=name, container=container, run={"serviceMode": "Shared"})


def run_all(namespace: Namespace, bodies: list[Object], pods: int) -> None:
    with step(f"starting {pods} pods"), ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        jobs = list(pool.map(namespace.submit, bodies))
        until("the pods exist", lambda: len(namespace.kubectl("get", "pods", "--no-headers").splitlines()) == pods, 900)
        list(pool.map(namespace.kubelet.run, namespace.items("pods")))
        for each in jobs:
            each.await_condition("Running", 300)


def first_views(browser: Browser, kubeconfig: Path, view: str, parts: dict[str, str]) -> dict[str, float]:
    """The seconds from the start of a new server until each part is on the screen, in a new window."""
    with web_page.window(browser) as page:
        began, seconds = time.monotonic(), {}
        with web_page.PageServer(kubeconfig) as server:
            page.goto(server.address(view), wait_until="commit")
            for title, selector in parts.items():
                # The page's own frames are the clock, since Playwright's waits poll ever more slowly.
                page.evaluate(
                    """(selector) => new Promise((done) => {
                        const look = () => requestAnimationFrame(document.querySelector(selector) ? done : look);
                        look();
                    })""",
                    selector,
                )
                seconds[f"{title}, s"] = time.monotonic() - began
            return seconds | {"the server's memory, MB": memory_mb(server.process.pid, peak=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--ranks", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=5, help="the table gives medians over this many")
    options = parser.parse_args()
    with Plane() as plane:
        install(plane)
        many, large = Namespace(plane, "many"), Namespace(plane, "large")
        with Operator(plane):
            run_all(many, [training_job(f"job-{number}", 1, 8) for number in range(options.jobs)], options.jobs)
            run_all(large, [training_job("dense", options.ranks // 8, 8)], options.ranks // 8)
            run_all(Namespace(plane, "larger"), [training_job("sparse", options.ranks, 1)], options.ranks)
        of_job = {"its status and timeline": ".line", "its map": "[role=option]"}
        cases = {
            f"{options.jobs:,} jobs": ("many", "/jobs", {"the list": "tbody tr"}),
            f"{options.ranks:,} ranks, eight to a pod": ("large", "/jobs/large/jaxjob/dense", of_job),
            f"{options.ranks:,} ranks, one to a pod": ("larger", "/jobs/larger/jaxjob/sparse", of_job),
        }
        print("| Case | Median | Worst |\n| --- | --: | --: |")
        with web_page.launched(chromium() or "chromium") as browser:
            for case, (namespace, view, parts) in cases.items():
                kubeconfig = plane.write_kubeconfig(plane.admin_token, namespace)
                runs = [first_views(browser, kubeconfig, view, parts) for _ in range(options.runs)]
                for title in runs[0]:
                    figures = [run[title] for run in runs]
                    print(f"| {case}: {title} | {statistics.median(figures):.2f} | {max(figures):.2f} |", flush=True)


if __name__ == "__main__":
    main()
