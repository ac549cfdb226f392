"""`ui` in a real Chromium, while real PyTorch on real nodes goes through real faults."""

import json
import re
import signal

import pytest
from playwright.sync_api import expect

from harness import job, until
from harness.eventful import EventfulJob
from harness.installs import cli
from harness.web_page import PageServer, photograph

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("operator_pod")]
LONG = {"timeout": 180_000}


@pytest.fixture
def server(cluster, node_ns):
    with PageServer(cluster.write_kubeconfig(cluster.admin_token, node_ns.name)) as started:
        yield started


def test_a_job_is_followed_through_a_crash_a_slow_rank_and_a_hang(cluster, node_ns, server, page, tmp_path):
    owl = EventfulJob(node_ns, tmp_path)
    page.goto(server.link)
    page.get_by_role("link", name="owl").click()
    timeline, ranks, stacks = (
        page.get_by_role("region", name=it, exact=True) for it in ("Timeline", "Ranks", "Stacks")
    )
    log, cells = page.get_by_role("region", name="Log lines"), ranks.get_by_role("option")
    expect(timeline.get_by_role("img")).to_have_accessible_name(re.compile("Queued for [3-9]s"))
    owl.resume()
    expect(cells).to_have_text(["0", "1", "2", "3"], **LONG)

    owl.crash(3, signal.SIGSEGV)
    steps, _ = owl.ledger.repeats()
    fault = timeline.get_by_role("group").first
    expect(fault).to_contain_text(
        re.compile(rf"exit 139.*rank 3 in worker-1 on node\d.*\b({steps}|{steps + 1}) steps repeated", re.S)
    )
    life = "^Queued.*Starting.*Training.*Recovering.*Training"
    expect(timeline.get_by_role("img")).to_have_accessible_name(re.compile(life))
    expect(page.get_by_role("img", name=re.compile(r"Seconds a step from [\d.]+ to 0\.[3-6]"))).to_be_visible(**LONG)
    timeline.get_by_role("button", name="Fault 1").click()
    fault.get_by_role("link", name="Show its log").click()
    expect(log).to_contain_text(re.compile(r"^attempt 0.*rank 3 has made step 75\n", re.S))
    assert not re.search("rank 2|attempt 1", log.inner_text())
    page.get_by_label("Attempt").select_option("1")
    expect(log).to_contain_text(re.compile(rf"^attempt 1.*rank 3 has made step {owl.ledger.step() + 15}\n", re.S))
    made = [int(step) for step in re.findall(r"made step (\d+)", log.inner_text())]
    assert made == list(range(51, made[-1] + 1))

    page.goto(page.url.partition("?")[0])
    owl.trouble("data", 2, 0.6)
    expect(cells.nth(2)).to_have_accessible_name(re.compile("rank 2: slow in its data phase"), **LONG)
    expect(page.get_by_text("SlowRank for")).to_be_visible(**LONG)
    expect(cells).to_have_text(["0", "1", "▲ 2", "3"])
    photograph(page, "slow")
    owl.trouble(None)

    owl.send(1, signal.SIGSTOP)
    expect(cells.nth(1)).to_have_accessible_name(re.compile("rank 1: hung"), **LONG)
    expect(page.get_by_text("Stalled for")).to_be_visible(**LONG)
    stacks.get_by_role("button", name="Read all ranks").click()
    expect(stacks.locator("summary").first).to_have_text("rank 1 (worker-0)stopped by a signal")
    expect(stacks).to_contain_text("train.py:")
    photograph(page, "hung")

    # The curve and the account outlive the pods, and the page starts none to read the logs.
    owl.job.edit({"runPolicy": {"suspend": True}})
    until("the pods are gone", lambda: not owl.job.pods(), 120)
    page.reload()
    first, last = re.findall(r"[\d.]+", page.get_by_role("img", name="Loss from").get_attribute("aria-label"))
    assert float(first) > 0 and float(last) > 0
    page.goto(f"{page.url}?replica=worker-1&attempt=0")
    expect(page.get_by_text("the log that the operator kept of attempt 0")).to_be_visible()
    expect(log).to_contain_text("rank 3 has made step 75")
    assert not node_ns.items("pods")

    usage, spent = (
        json.loads(cli(cluster, "usage", "-n", node_ns.name, "-o", "json").stdout),
        owl.job.status()["timeSpent"],
    )
    expected = {"Error": spent["recoveringSeconds"] + spent["repeatedSeconds"], "Stalled": spent["stalledSeconds"]}
    for cause, seconds in expected.items():
        assert usage["total"]["lostByCause"][cause] == pytest.approx(4 * seconds, abs=8)
    page.goto(f"{server.origin}/usage?by=job")
    expect(page.get_by_role("region", name="GPU hours lost")).to_contain_text("Stalled")
    photograph(page, "real-usage")
    page.goto(f"{server.origin}/nodes")
    expect(page.get_by_role("row").filter(has_text="owl")).to_contain_text("exit 139")


def test_the_log_of_a_job_without_a_supervisor_stays_text(node_ns, server, page):
    script = r"printf '\033[31m<b>bold</b>\033[0m\n10%%\r20%%\n'; trap exit TERM; sleep 600 & wait"
    node_ns.submit(job("TFJob", {"Worker": 2}, container={"command": ["sh", "-c", script]}))
    page.goto(server.address(f"/jobs/{node_ns.name}/tfjob/owl?replica=worker-1"))
    log = page.get_by_role("region", name="Log lines")
    expect(log).to_contain_text("20%", **LONG)
    assert log.inner_text() == "<b>bold</b>\n10%\n20%\n"
