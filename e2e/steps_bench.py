"""Measures what the step clock adds to a step of real PyTorch. The model is tiny, so that the difference shows."""

import argparse
import statistics
import subprocess
import tempfile
from pathlib import Path

from harness.frameworks import PYTORCH
from harness.supervisors import Alone

# It makes a round of steps for each line of input, so that two processes can take turns on a noisy machine.
PROGRAM = """
import itertools, sys, time, torch
torch.set_num_threads(1)
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
if "_training_hooks" in sys.modules:
    sys.modules["_training_hooks.steps.loop"].has_peers = True
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
batches = iter(torch.utils.data.DataLoader(torch.ones(1, 4), None, sampler=itertools.repeat(0)))
for line in sys.stdin:
    began = time.perf_counter()
    for _ in range(int(line)):
        optimizer.zero_grad()
        model(next(batches)).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    print((time.perf_counter() - began) / int(line) * 1e6, flush=True)
"""
STEPS_A_ROUND = 200


def round_of(process: subprocess.Popen[bytes]) -> float:
    assert process.stdin and process.stdout
    process.stdin.write(b"%d\n" % STEPS_A_ROUND)
    process.stdin.flush()
    return float(process.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200, help="the table gives medians over this many rounds")
    rounds, command = parser.parse_args().rounds, [f"{PYTORCH.install()}/bin/python", "-c", PROGRAM]
    with tempfile.TemporaryDirectory() as home:
        alone = Alone(Path(home))
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as bare:
            supervised = alone(*command, stdin=subprocess.PIPE)
            pairs = [(round_of(bare), round_of(supervised)) for _ in range(rounds)]
        alone.stop()
    print("| A step | Microseconds |\n| --- | --: |")
    print(f"| Without the supervisor | {statistics.median(plain for plain, _ in pairs):.0f} |")
    print(f"| Added by the step clock | {statistics.median(timed - plain for plain, timed in pairs):.0f} |")


if __name__ == "__main__":
    main()
