"""Snapshots under a real supervisor and the real frameworks, with no cluster around them."""

import json
import os
import re
import signal
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import ROOT, free_port, paced, run, until
from harness.frameworks import PYTORCH
from harness.ledger import Ledger

full = pytest.mark.full
USUAL = {"PACE": 0.04, "STEPS": 90, "ACCUMULATION": 2, "SAMPLES": 108}


@dataclass
class Lab:
    """Starts one program again and again, as the attempts of one job."""

    alone: object
    folder: Path

    def __post_init__(self):
        self.ledger, self.log = Ledger(self.folder), self.folder / "log"
        for name, text in paced.files().items():
            (self.folder / name).write_text(text)

    def start(self, program, *, ranks=2, flags=None, **env):
        prefix = paced.framework_of(program).install()
        env = {"PATH": f"{prefix}/bin:/bin", "OMP_NUM_THREADS": 1, "DRILL": self.folder, **USUAL, **env}
        launcher = ["torchrun", f"--nproc-per-node={ranks}", f"--master-port={free_port()}"] if ranks else ["python"]
        flags = [f"--snapshots={self.folder}", "--snapshot-every=1", "--save-timeout=60"] if flags is None else flags
        with self.log.open("a") as log:
            options = {"cwd": self.folder, "env": {name: str(it) for name, it in env.items()}}
            return self.alone(*launcher, program, flags=flags, stdout=log, stderr=log, **options)

    def finish(self, program, **options):
        """Returns the hash of the final weights."""
        assert self.start(program, **options).wait(300) == 0, self.log.read_text()
        return self.ledger.entries("finished")[-1]["weights"]

    def snapshots(self):
        """The complete ones, the newest last."""
        folders = [it.parent for it in self.folder.glob("training-snapshots/job/call-*/run-*/snapshot.json")]
        return sorted(folders, key=lambda it: [int(part) for part in it.name.split("-")[1::2]])

    def await_step(self, process, step):
        until(f"step {step}", lambda: self.ledger.step() >= step or process.poll() is not None, 300)
        assert process.poll() is None, self.log.read_text()


@pytest.fixture
def lab(alone, tmp_path):
    lab = Lab(alone, tmp_path)
    yield lab
    print(lab.log.exists() and lab.log.read_text()[-5000:])


@pytest.mark.parametrize(
    ("program", "env"),
    [
        pytest.param("plain.py", {}, id="ddp", marks=[full, pytest.mark.guard]),
        pytest.param("plain.py", {"SAMPLER": "random", "WORKERS": 2}, id="ddp-with-workers", marks=full),
        pytest.param("plain.py", {"WRAPPER": "fsdp"}, id="fsdp", marks=full),
        pytest.param("plain.py", {"WRAPPER": "flat-fsdp"}, id="flat-fsdp", marks=full),
        pytest.param("hugging_face.py", {"EVALUATE": "epoch"}, id="hugging-face", marks=full),
        pytest.param("hugging_face.py", {"EVALUATE": "steps", "WRAPPER": "fsdp"}, id="hugging-face-fsdp", marks=full),
        pytest.param("accelerate_loop.py", {}, id="accelerate", marks=full),
        pytest.param("trl_with_lora.py", {}, id="trl-with-lora", marks=full),
        pytest.param("lightning_module.py", {"EVALUATE": 1}, id="lightning", marks=full),
        pytest.param("lightning_module.py", {"EVALUATE": 1, "WRAPPER": "fsdp"}, id="lightning-fsdp", marks=full),
    ],
)
def test_a_stop_repeats_no_step_and_a_crash_changes_no_weight(lab, tmp_path_factory, program, env):
    undisturbed = Lab(lab.alone, tmp_path_factory.mktemp("undisturbed")).finish(program, flags=[], **env | {"PACE": 0})

    process = lab.start(program, **env)
    lab.await_step(process, 5)
    process.terminate()
    assert process.wait(100) == 143 and not lab.ledger.entries("finished")
    stopped_at = lab.ledger.step()
    assert lab.snapshots()[-1].name == f"run-1-step-{stopped_at}"

    process = lab.start(program, **env)
    lab.await_step(process, stopped_at + 1)
    until("there is another snapshot", lambda: lab.snapshots()[-1].name.startswith("run-2"))
    assert lab.ledger.repeats()[0] == 0
    os.kill(lab.ledger.pid(1), signal.SIGKILL)
    assert process.wait(100) != 0

    assert lab.finish(program, **env) == undisturbed
    assert lab.ledger.repeats()[0] < 30 and len(lab.snapshots()) <= 2
    assert "stands aside" not in lab.log.read_text() and lab.log.read_text().count("resuming from the snapshot") == 2


# One process with a small loop, for what does not depend on the trainer.
SINGLE = """
import os, paced, torch, training_supervisor
def train(total, lr=0.01):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Linear(16, int(os.environ.get("OUTPUTS", 1))))
    optimizer = torch.optim.Adam(model.parameters(), lr=lr)
    start = int(os.environ.get("START", 0))
    for step in training_supervisor.steps(total, model=model, optimizer=optimizer, start=start):
        optimizer.zero_grad()
        (model(torch.randn(8)).sum() * (float("nan") if step + 1 >= paced.NAN_FROM else 1)).backward()
        optimizer.step()
        paced.work(2)
        paced.note("step", step=step + 1, lr=lr)
        if step + 1 == int(os.environ.get("CRASH_AT", 0)) and lr == 0.01:
            os._exit(1)
    paced.finish(model)
"""


def single(lab, main="train(paced.STEPS)", **env):
    """Runs it to its end. Returns the first step that it made at the usual learning rate, and its output."""
    (lab.folder / "single.py").write_text(SINGLE + main)
    lab.log.write_text("")
    process = lab.start("single.py", ranks=0, **env)
    assert process.wait(120) == int("CRASH_AT" in env), lab.log.read_text()
    steps = [it for it in lab.ledger.entries("step") if it["lr"] == 0.01]
    return next(it["step"] for it in steps if it["process"] == steps[-1]["process"]), lab.log.read_text()


def step_of(snapshot):
    return json.loads((snapshot / "snapshot.json").read_text())["step"]


def flip_a_bit(snapshot):
    content = bytearray((file := next(snapshot.glob("*.distcp"))).read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def edit_manifest(**changes):
    def edit(snapshot):
        manifest = json.loads((snapshot / "snapshot.json").read_text())
        (snapshot / "snapshot.json").write_text(json.dumps(manifest | changes))

    return edit


DAMAGES = {
    "damaged": (flip_a_bit, "its file __0_0.distcp is damaged"),
    "partial": (lambda it: (it / "snapshot.json").unlink(), ""),
    "lacks-a-file": (lambda it: (it / "rank-0.pt").unlink(), "No such file"),
    "foreign": (edit_manifest(owner="other"), "copied from another job"),
    "of-a-later-format": (edit_manifest(format=2), "format 2"),
    "failed-twice": (lambda it: [(it / f"try-{number}").touch() for number in range(2)], ""),
}


@pytest.mark.parametrize("damage", [it if it == "damaged" else pytest.param(it, marks=full) for it in DAMAGES])
def test_a_bad_snapshot_is_passed_over_for_the_one_before(lab, damage):
    single(lab, CRASH_AT=80)
    spoil, words = DAMAGES[damage]
    older, newest = lab.snapshots()[-2:]
    expected = step_of(older) + 1
    spoil(newest)
    first, log = single(lab)
    assert first == expected and words in log


@full
def test_a_snapshot_of_another_model_is_refused_and_outlasts_the_new_ones(lab):
    single(lab, CRASH_AT=80)
    before = lab.snapshots()[-1]
    first, log = single(lab, OUTPUTS=3, CRASH_AT=50)
    assert first == 1 and "it has the shape [1, 16] for model.1.weight, and the program has [3, 16]" in log
    assert before.exists()


@full
def test_snapshots_that_break_off_while_they_are_loaded_cost_one_start(lab):
    single(lab, CRASH_AT=80)
    (lab.folder / "single.py").write_text(SINGLE.replace("start=start", "start=start, new=model") + "train(90)")
    assert lab.start("single.py", ranks=0).wait(120) == 1 and "CannotResume" in lab.log.read_text()
    assert single(lab)[0] == 1


@full
def test_weights_that_are_not_finite_replace_no_good_snapshot(lab):
    single(lab, NAN_FROM=40, STEPS=200, CRASH_AT=150)
    assert step_of(lab.snapshots()[-1]) < 40 and 1 < single(lab)[0] <= 40


@full
def test_the_programs_own_checkpoint_wins_if_it_is_later(lab):
    single(lab, CRASH_AT=60)
    newest = step_of(lab.snapshots()[-1])
    assert single(lab, START=3, CRASH_AT=newest + 1)[0] == newest + 1
    assert single(lab, START=80)[0] == 81


@full
@pytest.mark.parametrize(
    "again",
    ["\nif True: train(40, lr=0.02)\ntrain(90)", "\nif False: train(40, lr=0.02)\ntrain(90)"],
    ids=["both", "skips"],
)
def test_a_script_that_trains_twice_resumes_each_call_from_its_own(lab, again):
    single(lab, "\nif True: train(40, lr=0.02)\ntrain(90)", CRASH_AT=80)
    second = max(step_of(it) for it in lab.snapshots() if it.parent.name.startswith("call-1"))
    assert single(lab, again)[0] == second + 1 > 40


@full
def test_the_trainers_own_checkpoints_stay_and_the_later_one_wins(lab):
    (lab.folder / "hugging_face.py").write_text(
        paced.files()["hugging_face.py"].replace("use_cpu=True", "use_cpu=True, enable_jit_checkpoint=True")
    )
    process = lab.start("hugging_face.py", flags=[f"--snapshots={lab.folder}", "--snapshot-every=999"], SAVE_EVERY=20)
    lab.await_step(process, 25)
    os.kill(lab.ledger.pid(1), signal.SIGKILL)
    process.wait(100)
    own = lab.ledger.entries("saved")[-1]["step"]
    process = lab.start("hugging_face.py", SAVE_EVERY=20)
    until("it trains again", lambda: len({it["process"] for it in lab.ledger.entries("step")}) == 2, 300)
    lab.await_step(process, own + 3)
    process.terminate()
    process.wait(100)
    steps = lab.ledger.entries("step")
    assert next(it["step"] for it in steps if it["process"] == steps[-1]["process"]) == own + 1
    assert step_of(lab.snapshots()[-1]) == lab.ledger.step()
    assert all((lab.folder / f"output/checkpoint-{it}/trainer_state.json").exists() for it in (20, lab.ledger.step()))


@full
def test_a_snapshot_of_two_ranks_is_resumed_by_three(lab):
    process = lab.start("plain.py", WRAPPER="fsdp")
    lab.await_step(process, 5)
    process.terminate()
    process.wait(100)
    lab.finish("plain.py", ranks=3, WRAPPER="fsdp")
    assert lab.ledger.repeats()[0] == 0


def manuals_code(position):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs/snapshots.md").read_text(), re.S)[position]


@full
def test_the_manuals_loop_resumes_and_its_model_can_be_taken_out(lab, tmp_path_factory):
    python, packages = PYTORCH.install() / "bin/python", tmp_path_factory.mktemp("packages")
    run(python, "-m", "pip", "install", "--quiet", f"--target={packages}", ROOT / "python")
    assert (packages / "training_supervisor/py.typed").exists()
    (lab.folder / "training_supervisor.py").unlink()
    (lab.folder / "train.py").write_text(manuals_code(0))
    process = lab.start("train.py", PYTHONPATH=packages)
    until("there is a snapshot", lab.snapshots, 120)
    process.terminate()
    process.wait(100)
    taken = step_of(snapshot := lab.snapshots()[-1])
    script = manuals_code(1).replace("SNAPSHOT", str(snapshot)) + "print(sorted(weights))"
    assert run(python, "-c", script, cwd=lab.folder).stdout == "['bias', 'weight']\n"
    assert lab.start("train.py", PYTHONPATH=packages).wait(200) == 0
    assert f"resuming from the snapshot of step {taken}" in lab.log.read_text()

    outside = "import training_supervisor as it; print(it.steps(3, model=[], optimizer=[]))"
    assert run(python, "-c", outside, env={"PYTHONPATH": str(packages)}).stdout == "range(0, 3)\n"


def test_a_snapshot_of_format_1_is_resumed(lab):
    with tarfile.open(Path(__file__).with_name("snapshot-format-1.tar.gz")) as stored:
        stored.extractall(lab.folder, filter="data")
    taken = step_of(lab.snapshots()[-1])
    assert single(lab, PACE=0)[0] == taken + 1
