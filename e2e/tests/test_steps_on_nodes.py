"""The manual's job of the step clock, and `top`, on real nodes."""

import json
import re

import pytest

from harness import until
from harness.frameworks import manuals_job
from harness.installs import cli
from harness.jobs import pod_specs

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("operator_pod")]


def test_top_shows_every_rank_of_the_manuals_job(cluster, node_ns):
    body = manuals_job(node_ns, "progress.md")
    pod_specs(body)["Worker"]["containers"][0]["command"] += ["--steps=100000", "--pause=0.1"]
    owl = node_ns.submit(body)
    until("it has steps", lambda: owl.status().get("steps", {}).get("done", 0) > 30, 300)

    def top(*flags):
        result = cli(cluster, "top", "owl", "-n", node_ns.name, *flags)
        assert result.returncode == 0, result
        return result.stdout

    view = json.loads(top("-o", "json"))
    assert sorted(rank["rank"] for rank in view["ranks"]) == [0, 1, 2, 3] and len(view["history"]) > 1
    assert all(rank["step"] > 30 and sum(rank["phaseMicros"].values()) > 100_000 for rank in view["ranks"])
    print(screen := top())
    assert len(re.findall(r"^\d +worker-[01] +\S+ +\d+ +0\.\d+ +\d\.\d\d×( +\d+%){7}$", screen, re.M)) == 4
