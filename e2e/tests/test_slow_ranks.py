"""A slow rank is found, and a healthy job raises no alarm. With real supervisors and real PyTorch."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import paced, until

CAUSES = {"data": "decode", "garbage collection": "__del__", "forward": "slow_forward", "backward": "slow_backward"}


def slow_one_rank_at_a_time(plane, folder, seed, trials):
    """Returns for each trial whether the first warning was right, after how many steps it came, and its text."""
    chance, results = random.Random(seed), []
    with paced.run_locally(plane, folder, "ddp.py", ranks_per_pod=2, PACE=0.4, SAMPLES=10_000) as (owl, _):
        for _ in range(trials):
            owl.ledger.await_step(owl.ledger.step() + 22, 600)
            rank, (cause, function) = chance.randrange(4), chance.choice(list(CAUSES.items()))
            began = owl.ledger.step()
            owl.trouble(cause, rank, 0.2)
            until("a warning or 60 steps", lambda: owl.warnings() or owl.ledger.step() > began + 60, 120)  # noqa: B023
            message, steps = owl.warnings().get("SlowRank", ""), owl.ledger.step() - began
            node = owl.job.pods()[f"owl-worker-{rank // 2}"]["spec"]["nodeName"]
            right = rf"rank {rank} on {node} takes 1\.[12] times .* {cause} phase, in {function} \(paced.py:\d+\)"
            results.append((bool(re.fullmatch(right, message)), steps, f"{cause} in rank {rank}: {message}"))
            owl.trouble(None)
            until("the warning is withdrawn", lambda: not owl.warnings(), 60)
    return results


@pytest.mark.full
@pytest.mark.timeout(1500)
def test_a_rank_that_is_a_fifth_slower_is_named_within_30_steps(supervised_plane, tmp_path):
    with ThreadPoolExecutor() as pool:
        jobs = [
            pool.submit(slow_one_rank_at_a_time, supervised_plane, tmp_path / str(seed), seed, 25) for seed in range(2)
        ]
    results = [result for it in jobs for result in it.result()]
    print(*results, sep="\n")
    assert sum(is_right and steps <= 30 for is_right, steps, _ in results) >= 48


@pytest.mark.full
@pytest.mark.timeout(1500)
def test_a_healthy_job_raises_no_alarm_in_10000_steps(supervised_plane, tmp_path):
    habits = {"UNEVENNESS": 0.5, "EVALUATE_EVERY": 50, "SAVE_EVERY": 70, "SAVE_SECONDS": 0.3}
    with paced.run_locally(
        supervised_plane, tmp_path, "ddp.py", ranks_per_pod=2, PACE=0.03, STEPS=10_000, **habits
    ) as (owl, _):
        owl.job.await_condition("Succeeded", 1400)
        assert owl.job.status()["steps"]["done"] == 10_000
        assert [event["message"] for event in owl.job.events() if event["type"] == "Warning"] == []
