"""A job of real PyTorch on real nodes, whose life has all that the web page can show."""

import os
import signal
from pathlib import Path

from . import hardware, paced
from .cluster import Cluster
from .faults import program_pid
from .frameworks import PYTORCH, with_code
from .jobs import LABEL, pod_specs
from .ledger import Ledger
from .namespace import Namespace
from .waiting import until

SAVE_EVERY, STALL_SECONDS = 50, 15
# It prints each step, as the programs of users do.
PROGRAM = paced.files()["ddp.py"].replace(
    '    paced.note("step", step=step)\n',
    '    paced.note("step", step=step)\n    print(f"rank {paced.RANK} has made step {step}", flush=True)\n',
)


class EventfulJob(paced.PacedJob):
    """It has two pods of two ranks, and begins suspended. A stall is only reported."""

    def __init__(self, namespace: Namespace, folder: Path, name: str = "owl") -> None:
        cluster = namespace.cluster
        assert isinstance(cluster, Cluster)
        for node in cluster.nodes:
            hardware.offer_gpus(cluster, node, 2)
        run = {"suspend": True, "supervisor": {"stall": {"afterSeconds": STALL_SECONDS}}}
        env = {"DRILL": folder, "PACE": 0.3, "SAVE_EVERY": SAVE_EVERY, "SAMPLES": 4096, "BATCH": 32}
        body = paced.paced_job(["torchrun", "train.py"], run, env, ranks_per_pod=2)
        body["metadata"] = {"name": name, "annotations": {f"{LABEL}submitted-by": "ada"}}
        pod_specs(body)["Worker"]["containers"][0] |= hardware.gpus(2)
        body = paced.share(with_code(namespace, body, **paced.files(), train=PROGRAM), folder)
        super().__init__(namespace.submit(PYTORCH.provide(cluster, body)), Ledger(folder))

    def resume(self) -> None:
        self.job.edit({"runPolicy": {"suspend": False}})

    def send(self, rank: int, number: signal.Signals) -> None:
        os.kill(program_pid(self.job, f"{self.job.name}-worker-{rank // 2}", f"LOCAL_RANK={rank % 2}"), number)

    def crash(self, rank: int, number: signal.Signals) -> None:
        """Some steps after a save, so that those are repeated. Returns when the job trains again."""
        self.ledger.await_step((self.ledger.step() // SAVE_EVERY + 1) * SAVE_EVERY + 25)
        starts = self.ledger.starts()
        self.send(rank, number)
        until("it trains again", lambda: self.ledger.starts() > starts, 300)
