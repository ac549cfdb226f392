"""`submit`, `rerun`, `delete` and completion, as a user with the role `edit`. On a control plane."""

import json
import random
import re

import pytest

from harness import ROOT, Job, Namespace, job, pod_specs, until
from harness.researcher import Researcher, archive_of

SUBMIT = "kubectl train submit --image train:1"


@pytest.fixture
def ada(ns, operator, tmp_path):
    ada = Researcher(ns, tmp_path)
    ada.write({"train.py": "print(1)"})
    return ada


def code(ns):
    return {name: it | {"kind": "ConfigMap"} for name, it in ns.items("configmaps").items() if "-code-" in name}


def suspend(ada, ns, name):
    owl = Job(ns, "PyTorchJob", name)
    owl.await_pods(1)
    assert not ada.types(f"kubectl train suspend {name}").returncode
    owl.await_condition("Suspended")
    until(
        "its pods have gone", lambda: not owl.pods() and "terminating" not in owl.status()["replicaStatuses"]["Worker"]
    )


def test_a_mistake_is_refused_with_its_cure_and_creates_nothing(ada, ns):
    ada.write({".gitignore": "hidden.py", "hidden.py": ""})
    for command, words in [
        ("kubectl train submit train.py", "name an image with --image"),
        (f"{SUBMIT} trian.py", "there is no trian.py"),
        (f"{SUBMIT} hidden.py", ".gitignore or .trainignore leaves it out"),
        (f"{SUBMIT} --memory 8GB train.py", "a quantity such as"),
        (f"{SUBMIT} --gpu 8 train.py", "--gpus"),
        (f"echo --nodes two > .train-flags; {SUBMIT} train.py", ".train-flags: invalid value 'two' for '--nodes"),
        (f"rm .train-flags; head -c 5M /dev/urandom > noise.bin; {SUBMIT} train.py", "are noise.bin (5.0 MiB)"),
        (f"truncate -s 900G weights.pt; timeout 5 {SUBMIT} train.py", "largest files are weights.pt"),
        (f"rm *.pt *.bin; mkdir -p data; touch data/{{1..10001}}; {SUBMIT} train.py", "of them in data"),
    ]:
        done = ada.types(command)
        assert done.returncode == 2 and words in done.stderr, (command, done.stderr)
    assert not ns.items("pytorchjobs") and not code(ns)


def test_the_code_belongs_to_the_job_and_a_rerun_has_its_own(ada, ns):
    weights = random.Random(0).randbytes(2 << 20)
    ada.write({"table.bin": weights, ".train-flags": "--image train:1\r\n--checkpoints models\r\n".encode("utf-16")})
    first = ada.types("kubectl train submit --detach train.py").stdout.strip().removeprefix("pytorchjob/")
    assert first.startswith("train-") and len(code(ns)) == 3
    assert first in ada.types("kubectl __complete train status ''").stdout

    assert "suspend or delete it first" in ada.types(f"kubectl train rerun {first} --detach").stderr
    suspend(ada, ns, first)
    second = ada.types(f"kubectl train rerun {first} --detach").stdout.strip().removeprefix("pytorchjob/")
    assert len(second) == len(first) and second != first
    assert ada.types(f"kubectl train delete {first}").stdout == f"pytorchjob/{first} deleted\n"
    until("the first job's code has gone", lambda: len(code(ns)) == 3, 90)
    assert archive_of(code(ns).values()).extractfile("table.bin").read() == weights
    pod = until("the new job has its pod", lambda: ns.find("pods", f"{second}-worker-0"))["spec"]
    (sources,) = (it["projected"]["sources"] for it in pod["volumes"] if it["name"] == "training-code")
    assert [it["configMap"]["name"] for it in sources] == sorted(code(ns))
    assert [it["subPath"] for it in pod["containers"][0]["volumeMounts"] if "subPath" in it] == [first]


def test_a_new_job_has_another_jobs_checkpoints_only_if_it_asks_and_that_one_has_stopped(ada, ns):
    def submit(name, place="models"):
        done = ada.types(f"{SUBMIT} --detach --name {name} --checkpoints {place} train.py")
        assert done.returncode == 0, done.stderr
        return re.search(r"Its checkpoints are in (\S+)\.\n", done.stderr)[1]

    first = submit("owl")
    ada.types("kubectl train delete owl")
    second = submit("owl")
    assert first != second and first.startswith("models/owl-")
    refused = ada.types(f"{SUBMIT} --detach --checkpoints {second}/ train.py")
    assert refused.returncode == 2 and f"pytorchjob/owl may still write to {second}" in refused.stderr
    suspend(ada, ns, "owl")
    assert submit("wren", second) == second


def test_a_namespace_with_restricted_pod_security_admits_the_pods(control_plane, operator, tmp_path):
    ns = Namespace(control_plane, labels={"pod-security.kubernetes.io/enforce": "restricted"})
    ada = Researcher(ns, tmp_path)
    ada.write({"train.py": ""})
    assert "does not run as root" in ada.types(f"{SUBMIT} -d --name owl --nodes 2 --checkpoints m train.py").stderr
    Job(ns, "PyTorchJob", "owl").await_pods(2)
    ns.close()


def test_a_template_may_leave_the_image_the_command_and_the_ranks_to_submit(ada, ns):
    rule = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}
    template = job("PyTorchJob", {"Worker": 2}, run={"failurePolicy": {"rules": [rule]}})
    del pod_specs(template)["Worker"]["containers"][0]["image"]
    ada.write({"team.json": json.dumps(template)})
    assert "image" in ada.types("kubectl train submit -d -f team.json train.py").stderr
    assert not ada.types(f"{SUBMIT} -d -f team.json --name owl train.py").returncode
    spec = ns.get("pytorchjobs", "owl")["spec"]
    assert spec["nprocPerNode"] == "1"
    assert [it.get("ignoreBackoffLimit") for it in spec["runPolicy"]["failurePolicy"]["rules"]] == [None, True]


def test_a_job_with_an_unreadable_status_hides_no_other(ada, ns):
    ns.submit(job("JAXJob", {"Worker": 1}, name="wren"))
    ns.submit(job("JAXJob", {"Worker": 1}, run={"managedBy": "kueue.x-k8s.io/multikueue"}))
    ns.patch("jaxjobs", "owl/status", {"status": {"startTime": "9999-12-31T23:59:59Z"}})
    done = ada.types("kubectl train list")
    assert done.returncode == 0 and "wren" in done.stdout and "UnreadableStatus" in done.stdout, done
    assert not ada.types("kubectl train delete owl").returncode


def test_a_quota_that_refuses_the_code_leaves_no_job(ada, ns):
    ns.create("resourcequotas", {"metadata": {"name": "none"}, "spec": {"hard": {"configmaps": "0"}}})
    done = ada.types(f"{SUBMIT} train.py")
    assert done.returncode == 2 and "the job was deleted again" in done.stderr and "quota" in done.stderr
    assert not ns.items("pytorchjobs")


def test_it_says_what_blocks_the_job_and_ctrl_c_leaves_it_running(ada, ns):
    screen = ada.starts(f"{SUBMIT} --name owl --queue team train.py")
    until("it has its pod", lambda: ns.find("pods", "owl-worker-0"))
    ns.kubelet.wait("owl-worker-0", "ImagePullBackOff", "no such image")
    for text in ("is blocked: ImagePull", "It cannot restart in place here", "runs outside queue team"):
        screen.await_text(text)
    assert screen.press_ctrl_c() == 130
    assert ns.get("pytorchjobs", "owl")["status"]["defaults"]["failurePolicy"]["restartScope"] == "Job"
    back, delete = (line.partition(":")[2] for line in screen.shown().splitlines()[-2:])

    screen = ada.starts(back)
    screen.await_text("no such image")
    assert not ada.types(delete).returncode and screen.process.wait(30) == 0


def test_a_teams_template_is_the_start(ada, ns):
    template = job("TFJob", {"Chief": 1, "Worker": 1}, name="team", pod={"nodeSelector": {"pool": "a"}})
    ada.write({"team.json": json.dumps(template)})
    name = ada.types("kubectl train submit -d -f team.json --nodes 3 --gpus 1 train.py").stdout.strip().split("/")[1]
    pod = until("it has its last pod", lambda: ns.find("pods", f"{name}-worker-1"))["spec"]
    assert (pod["nodeSelector"], pod["containers"][0]["command"]) == ({"pool": "a"}, ["python3", "-u", "train.py"])


def test_the_shell_completes_commands_and_the_names_of_jobs(ada, ns):
    ns.submit(job("JAXJob", {"Worker": 1}))

    def offered(*words):
        return ada.types(f"""
            source <(training-operator completions bash)
            read -ra registered < <(complete -p training-operator)
            COMP_WORDS=(training-operator {" ".join(words)}) COMP_CWORD={len(words)}
            "${{registered[-2]}}" training-operator {words[-1]} || true
            echo "${{COMPREPLY[@]}}"
        """).stdout.split()

    assert (offered("logs", "o"), offered("rer")) == (["owl"], ["rerun"])
    assert offered("logs", "-n", "default", "o") == []


@pytest.mark.parametrize("page", ["README.md", "docs/submit.md"])
def test_the_manuals_command_is_admitted(ada, ns, page):
    (command,) = (it for it in (ROOT / page).read_text().splitlines() if it.startswith("kubectl train submit --nodes"))
    screen = ada.starts(command)
    screen.await_text("is created")
    until("it has its pods", lambda: len(ns.items("pods")) == 2)
    assert screen.press_ctrl_c() == 130
