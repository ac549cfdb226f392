"""When a snapshot is due, which call's snapshots are resumed, and which are kept."""

import random
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1]))

from _training_hooks.snapshots import files, shelf
from _training_hooks.snapshots.schedule import Schedule


@pytest.mark.parametrize("seed", range(20))
def test_copies_block_no_more_than_their_budget_and_the_volume_mostly_rests(seed):
    chance = random.Random(seed)
    percent, usual, write = chance.choice([1, 2, 10]), chance.uniform(0.01, 20), chance.uniform(0, 100)
    schedule, blocked = Schedule.start(percent, None, 0, int(usual * 1e9)), 0
    for _ in range(100):
        now, before = schedule.due(), schedule.last_began
        assert now - before >= max(10, 3 * schedule.last_write) - 1e-6
        schedule.note(now, usual * chance.uniform(0.5, 1.5), write)
        blocked += schedule.last_blocked
    assert blocked <= 1.01 * percent / 100 * schedule.last_began


def test_a_fixed_interval_takes_the_place_of_the_budget():
    schedule = Schedule.start(1, 5, 100, 10**12)
    assert schedule.due() == 105
    schedule.note(106, 3, 1)
    assert schedule.due() == 111


@pytest.mark.parametrize(
    ("known", "wanted", "may_guess", "chosen"),
    [
        ("", "0-r-a", True, "0-r-a"),
        ("0-r-a!", "0-r-a", True, "0-r-a"),
        ("0-r-a! 1-r-a", "1-r-a", True, "1-r-a"),
        # The script skips its first stage.
        ("0-r-a! 1-r-b", "0-r-b", True, "1-r-b"),
        ("0-r-a!", "0-r-b", True, "0-r-b"),
        # Its arguments hold the time.
        ("0-r-a", "0-r-b", True, "0-r-a"),
        ("0-r-a", "0-r-b", False, "0-r-b"),
        ("0-s-a", "0-r-a", True, "0-r-a"),
    ],
)
def test_a_call_goes_on_only_from_its_own_snapshots(tmp_path, known, wanted, may_guess, chosen):
    for name in known.split():
        (folder := tmp_path / f"call-{name.rstrip('!')}").mkdir()
        if name.endswith("!"):
            (folder / "finished").touch()
    number, recipe, identity = wanted.split("-")
    call = shelf.choose_call(shelf.Call(int(number), recipe, identity, tmp_path), shelf.calls_in(tmp_path), may_guess)
    assert call.folder.name == f"call-{chosen}"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("1:10 1:20 2:30", "1:20 2:30"),
        ("1:10 1:20 1:25:partial 2:30:partial", "1:10 1:20"),
        ("1:10 1:20:rejected 2:30", "1:10 2:30"),
        ("1:90:rejected 2:10 2:20 2:30", "1:90:rejected 2:20 2:30"),
        ("2:10 2:20 2:30 3:5 3:7:partial", "2:20 2:30 3:5 3:7:partial"),
    ],
)
def test_run_2_at_step_30_keeps_two_good_snapshots_and_what_it_cannot_judge(tmp_path, before, after):
    call, made = shelf.Call(0, "r", "a", tmp_path), {}
    for text in before.split():
        run, step, *marks = text.split(":")
        made[text] = snapshot = call.new_snapshot(int(run), int(step))
        snapshot.folder.mkdir(parents=True)
        snapshot.mark("".join(marks) or "sound")
        if marks != ["partial"]:
            snapshot.commit("owl", 1, {})
    call.prune(2, 30)
    assert [text for text, snapshot in made.items() if snapshot.folder.exists()] == after.split()


@pytest.mark.parametrize("size", [0, 1, 4096, files.WRITE_BLOCK, 2 * files.WRITE_BLOCK + 513])
def test_a_file_holds_what_was_written_in_pieces_of_any_size(tmp_path, size):
    chance = random.Random(size)
    content = chance.randbytes(size)
    cuts = sorted([0, size, *(chance.randint(0, size) for _ in range(9))])
    with files.CheckedFile(tmp_path / "state") as file:
        for start, end in zip(cuts, cuts[1:]):
            file.write(content[start:end])
    assert (tmp_path / "state").read_bytes() == content
    assert file.checksum == files.checksum(tmp_path / "state")
