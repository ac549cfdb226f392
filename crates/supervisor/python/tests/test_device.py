"""The timing of a GPU's work, against an imitation of CUDA's events that fails on any wait."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

sys.path.insert(0, str(Path(__file__).parents[1]))

from _training_hooks.steps import clock, device

GPU = SimpleNamespace(type="cuda")


class Cuda:
    """`queued` is when the work so far will end, and `reached` how far the GPU has come."""

    queued, reached, is_capturing, events_made = 0.0, 0.0, False, 0

    def is_current_stream_capturing(self):
        return self.is_capturing

    def current_stream(self, wanted):
        assert wanted is GPU
        return "stream"

    def Event(self, enable_timing=False):
        self.events_made += 1
        return Event(self)


class Event:
    def __init__(self, cuda):
        self.cuda = cuda

    def record(self, stream):
        assert stream == "stream" and not self.cuda.is_capturing
        self.time = self.cuda.queued

    def query(self):
        assert not self.cuda.is_capturing
        return self.time <= self.cuda.reached

    def elapsed_time(self, end):
        assert self.query() and end.query()
        return 1000 * (end.time - self.time)


class Tensor:
    is_cpu, is_cuda, device, dtype, ready_at = False, True, GPU, "float32", 0.0

    def __init__(self, cuda, value=None):
        self.cuda, self.value = cuda, value
        self.detach, self.reshape = lambda: self, lambda _: self

    def copy_(self, source, non_blocking):
        assert non_blocking
        self.value, self.ready_at, self.is_cuda = source.value, self.cuda.queued, False

    def item(self):
        assert not self.is_cuda and self.ready_at <= self.cuda.reached
        return self.value


@pytest.fixture
def torch():
    cuda = Cuda()
    return SimpleNamespace(cuda=cuda, Tensor=Tensor, empty=lambda *_, **__: Tensor(cuda))


def test_phases_are_those_of_the_gpu_and_come_once_it_has_caught_up(torch):
    timer, cuda, finished = device.DeviceTimer(torch, GPU), torch.cuda, {}
    for count in range(1, 101):
        for phase, seconds, collecting in [(clock.DATA, 0, 0), (clock.FORWARD, 3, 1), (clock.BACKWARD, 6, 0)]:
            cuda.queued += seconds
            timer.mark(phase, collecting)
        cuda.reached = cuda.queued - 10
        finished.update(timer.end_step(count, now=count))
    assert finished == {count: [1, 0, 0, 0, 2, 6, 0, 0] for count in range(2, 99)} and cuda.events_made <= 16


def test_a_gpu_that_hangs_or_captures_a_graph_gets_no_more_events(torch):
    timer, cuda = device.DeviceTimer(torch, GPU), torch.cuda
    for count in range(1, 101):
        cuda.queued, cuda.is_capturing = cuda.queued + 1, count in (3, 4)
        timer.mark(clock.FORWARD, 0)
        assert timer.end_step(count, now=count) == []
    assert cuda.events_made <= 12


def test_a_number_is_read_only_after_its_copy_has_arrived(torch):
    reader, cuda, read = device.ScalarReader(torch), torch.cuda, []
    for step in range(6):
        cuda.queued, cuda.reached = step, step - 2
        read.append(reader.read(Tensor(cuda, float(step))))
    assert read == [None, None, 0, None, 2, None]
