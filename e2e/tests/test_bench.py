"""The benchmark's arithmetic, and that each of its workloads still runs."""

import asyncio
import json
import ssl
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from bench import chart, table
from bench.client import Client, RefusedError
from bench.kubelet import Kubelet
from bench.objects import path, pod_spec
from bench.results import BARE, OURS, TUNED, Results, Sizes
from bench.tracker import Tracker

ROWS = {row.measure: row for row in table.rows(Sizes(1))}


def bench(*arguments):
    return subprocess.run([sys.executable, "-m", "bench", *arguments], text=True, capture_output=True, check=False)


@pytest.mark.parametrize(
    ("measure", "samples", "ratio", "met"),
    [
        ("large.seconds", {OURS: [5, 6, 50], BARE: [5]}, 1.2, True),
        ("large.seconds", {OURS: [7.1], BARE: [5], TUNED: [100]}, 1.42, False),
        ("large.seconds", {OURS: [1]}, None, None),
        ("large.cpu", {OURS: [1], TUNED: [0]}, None, None),
        ("finished.writes", {OURS: [0]}, None, True),
        ("finished.writes", {OURS: [1]}, None, False),
        ("finished.writes", {TUNED: [0]}, None, None),
    ],
)
def test_a_target_is_met_only_by_figures_that_exist(measure, samples, ratio, met):
    results = Results("here", 1, {name: {measure: figures} for name, figures in samples.items()})
    verdict = table.judge(ROWS[measure], results)
    assert (verdict.ratio, verdict.met) == (ratio, met)


def test_separate_runs_merge_unless_their_sizes_differ(tmp_path):
    runs = {
        "old": Results("here", 1, {OURS: {"large.seconds": [9], "large.behind": [0.5]}}),
        "new": Results("here", 1, {OURS: {"large.seconds": [5.5]}, BARE: {"large.seconds": [5]}}),
        "small": Results("here", 0.05, {OURS: {"large.seconds": [0.1]}}),
    }
    for name, results in runs.items():
        results.save(tmp_path / name)
    printed = bench("--output", tmp_path, "--merge", tmp_path / "old", tmp_path / "new").stdout
    assert "| 5.50 s | 5.00 s | ≤ 1.4× bare | 1.1× | yes |" in printed
    assert "| 0.50 s |  | ≤ 1 s |  | yes |" in printed

    before = (tmp_path / "results.json").read_text()
    refused = bench("--output", tmp_path, "--merge", tmp_path / "small")
    assert refused.returncode == 1 and "at scale 0.05" in refused.stderr
    assert (tmp_path / "results.json").read_text() == before


def test_bars_are_as_long_as_their_figures():
    results = Results("here", 1, {OURS: {"resident.memory": [160]}, TUNED: {"resident.memory": [800]}})
    shapes = ElementTree.fromstring(chart.svg(results)).iter()
    ours, theirs = (int(shape.get("width")) for shape in shapes if shape.get("class", "").startswith("bar"))
    assert theirs == 5 * ours


def test_a_tracker_sees_pods_come_stop_and_go(control_plane, ns):
    tls = ssl.create_default_context(cafile=control_plane.folder / "ca.crt")
    client = Client("127.0.0.1", control_plane.port, tls, token=control_plane.admin_token)
    pods, url = Tracker(client, ns.name, "pods"), path(ns.name, "pods")

    async def create(name, padding):
        metadata = {"name": name, "annotations": {"padding": "x" * padding}}
        return await client.call("POST", url, {"metadata": metadata, "spec": {**pod_spec("web"), "nodeName": "n"}})

    async def play():
        async with asyncio.timeout(30), asyncio.TaskGroup() as tasks:
            await create("early", 0)
            following = tasks.create_task(pods.follow())
            await pods.has_created(1)
            # It takes several reads.
            large = await create("large", 200_000)
            await pods.has_created(2)
            assert pods.objects["large"]["metadata"]["uid"] == large["metadata"]["uid"]

            await asyncio.gather(Kubelet(client, ns.name).reap(pods, 1), client.send("DELETE", f"{url}/large"))
            await pods.until(lambda: list(pods.objects) == ["early"])
            following.cancel()
        with pytest.raises(RefusedError, match="404"):
            await Tracker(client, ns.name, "owls").follow()
        client.close()

    asyncio.run(play())


@pytest.mark.full
def test_every_row_gets_a_figure(tmp_path):
    done = bench(
        "--all", "--scale=0.05", "--only", OURS, BARE, "--repeat", "1", "--timeout", "300", "--output", tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "results.json").read_text())["samples"][OURS].keys() == ROWS.keys()
