"""Experiments under the real Katib, whose Trials are PyTorchJobs. On real nodes."""

import pytest

from harness import OPERATOR_IMAGE, Cluster, Job, Namespace, OperatorPod, job, until
from harness.frameworks import PYTORCH, with_code
from harness.injector import injecting
from harness.katib import API, MEDIAN_STOP, start_katib

pytestmark = pytest.mark.full
TRAIN = """
import os, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
weight = torch.ones(1)
for step in range(3):
    gradient = 2 * weight
    dist.all_reduce(gradient)
    weight -= float(sys.argv[1]) * gradient / dist.get_world_size()
    if os.environ.get("TRAINING_ATTEMPT") == "0" and dist.get_rank() == 1:
        os._exit(1)
print(f"loss={weight.item() ** 2:.6f}", flush=True)
"""
# The first Trial is good and ends. Later ones are bad, and would run for ever.
WORSENING = """
import itertools, os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
is_first = os.environ["TRIAL"] == "0"
for step in range(3) if is_first else itertools.count():
    dist.all_reduce(torch.ones(1))
    print(f"loss={1 if is_first else 9}", flush=True)
    time.sleep(1)
"""
RATE = "${trialParameters.rate}"


@pytest.fixture(scope="module")
def cluster(from_environment):
    """Katib's webhooks would stay behind in the shared one."""
    binaries, manifests = from_environment("KATIB_BINARIES"), from_environment("KATIB_MANIFESTS")
    with Cluster(nodes=2) as cluster:
        OperatorPod(cluster).deploy(f"--agent-image={OPERATOR_IMAGE}")
        start_katib(cluster, binaries, manifests)
        yield cluster


@pytest.fixture
def trial_ns(cluster):
    ns = Namespace(cluster, labels={"katib.kubeflow.org/metrics-collector-injection": "enabled"})
    yield ns
    ns.close()


def run_experiment(ns, program, run, command, **more):
    """Its status at the end, and its Trials."""
    body = job("PyTorchJob", {"Master": 1, "Worker": 1}, restart="Never", run=run, container={"command": command})
    body = PYTORCH.provide(ns.cluster, with_code(ns, body, train=program))
    del body["metadata"]
    spec = {
        "objective": {"type": "minimize", "objectiveMetricName": "loss"},
        "algorithm": {"algorithmName": "sobol"},
        "parameters": [{"name": "rate", "parameterType": "double", "feasibleSpace": {"min": "0.01", "max": "0.3"}}],
        "trialTemplate": {
            "primaryContainerName": "pytorch",
            "retain": True,
            "trialParameters": [{"name": "rate", "reference": "rate"}],
            "trialSpec": body,
        },
    }
    # Katib would mix up the Trials of two Experiments of one name, even across namespaces.
    experiment = {"apiVersion": API, "kind": "Experiment", "metadata": {"name": ns.name}, "spec": spec | more}
    until("Katib's webhook answers", lambda: ns.create(f"{API}/experiments", experiment, dryRun="All"), 120)
    ns.create(f"{API}/experiments", experiment)
    until("it ends", lambda: ns.get(f"{API}/experiments", ns.name).get("status", {}).get("completionTime"), 420)
    return ns.get(f"{API}/experiments", ns.name)["status"], ns.items(f"{API}/trials")


@pytest.mark.parametrize(
    ("run", "command"),
    [
        ({}, ["python", "train.py", RATE]),
        ({"failurePolicy": {"restartStrategy": "InPlace"}}, ["sh", "-c", f"cd /code && python train.py {RATE}"]),
    ],
    ids=["plain", "supervised, with a crash in each Trial"],
)
def test_an_experiment_picks_the_best_of_three_trials(trial_ns, run, command):
    ns = trial_ns
    status, trials = run_experiment(ns, TRAIN, run, command, maxTrialCount=3, parallelTrialCount=3)
    rates = {name: float(trial["spec"]["parameterAssignments"][0]["value"]) for name, trial in trials.items()}
    assert status.get("trialsSucceeded") == len(set(rates.values())) == 3, status
    for name, trial in trials.items():
        (loss,) = trial["status"]["observation"]["metrics"]
        assert float(loss["latest"]) == pytest.approx((1 - 2 * rates[name]) ** 6, abs=1e-4)
        assert ns.get("pytorchjobs", name)["status"].get("attempt", 0) == bool(run)
    assert status["currentOptimalTrial"]["bestTrialName"] == max(rates, key=rates.get)


@pytest.mark.parametrize("supervisor", [{}, {"checkpoint": {}}], ids=["in place", "in place, with saves"])
def test_a_trial_that_katib_stops_early_is_not_restarted(trial_ns, supervisor):
    def furnish(pod):
        if trial := pod["metadata"]["labels"].get("training.kubeflow.org/job-name"):
            number = numbers.setdefault(trial, len(numbers))
            pod["spec"]["containers"][0]["env"].append({"name": "TRIAL", "value": str(number)})
        else:
            MEDIAN_STOP.mount(pod["spec"])

    numbers = {}
    ns, run = trial_ns, {"failurePolicy": {"restartStrategy": "InPlace"}, "supervisor": supervisor}
    settings = [{"name": "min_trials_required", "value": "1"}, {"name": "start_step", "value": "2"}]
    more = {"earlyStopping": {"algorithmName": "medianstop", "algorithmSettings": settings}}
    MEDIAN_STOP.install()
    with injecting(ns, furnish):
        command = ["python", "train.py", RATE]
        status, _ = run_experiment(ns, WORSENING, run, command, maxTrialCount=2, parallelTrialCount=1, **more)
        (name,) = status["earlyStoppedTrialList"]
        stopped = Job(ns, "PyTorchJob", name)
        stopped.await_condition("Succeeded", 60)
    assert (status["trialsSucceeded"], stopped.status()["attempt"]) == (1, 0)
