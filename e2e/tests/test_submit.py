"""`submit`, `rerun`, `delete` and completion, as a user with the role `edit`. On a control plane."""

import json
import random
import re

import pytest

from harness import ROOT, Job, Namespace, job, pod_specs, until
from harness.manifests import parse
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


def test_the_flags_reach_the_job_with_its_submitter_and_its_commit(ada, ns):
    commit = ada.types("git init -q; git -c user.name=a -c user.email=a@b commit -qm a --allow-empty; git rev-parse @")
    flags = "--time 2h --spares 0 --label team=vision -e TOKEN -e A=b"
    assert "TOKEN: it is not set here" in ada.types(f"{SUBMIT} -d {flags} train.py").stderr
    done = ada.types(f"TOKEN='a $b' {SUBMIT} -d --name owl {flags} -m owl.train -d --lr 3")
    assert done.returncode == 0, done.stderr
    owl = ns.get("pytorchjobs", "owl")
    main, policy = pod_specs(owl)["Worker"]["containers"][0], owl["spec"]["runPolicy"]
    assert main["command"] == ["python3", "-u", "-m", "owl.train", "-d", "--lr", "3"]
    assert main["env"] == [{"name": "TOKEN", "value": "a $$b"}, {"name": "A", "value": "b"}]
    assert (policy["activeDeadlineSeconds"], policy["failurePolicy"]) == (7200, {"spares": 0})
    assert "owl" in ada.types("kubectl train list -l team=vision").stdout
    origin = f"Submitted by system:serviceaccount:{ns.name}:ada, code from commit {commit.stdout}"
    assert origin in ada.types("kubectl train status owl").stdout
    stalling = parse(ada.types(f"{SUBMIT} --dry-run -o yaml --stall-after 10m train.py").stdout)[0]
    assert stalling["spec"]["runPolicy"]["supervisor"] == {"stall": {"afterSeconds": 600, "action": "Restart"}}


def test_it_says_before_the_start_that_nothing_can_be_kept(ada, ns):
    for flags, why in [("", "the cluster has no default storage class"), ("--storage 0", "--storage is 0")]:
        done = ada.types(f"{SUBMIT} -d {flags} train.py")
        assert done.returncode == 0 and f"will be lost with its pods, since {why}" in done.stderr, done.stderr
        name = done.stdout.strip()
        assert "no claim with its files" in ada.types(f"kubectl train cp {name}:outputs .").stderr
    assert not ns.items("persistentvolumeclaims")


def test_no_helper_pod_decides_where_a_new_disk_is_made(ada, ns):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    ns.create("persistentvolumeclaims", {"metadata": {"name": "models"}, "spec": spec})
    ada.types(f"{SUBMIT} -d --name owl --checkpoints models train.py")
    suspend(ada, ns, "owl")
    assert "claim models has no volume until" in ada.types("kubectl train cp train.py owl:").stderr
    assert not ns.items("pods")


def test_delete_takes_several_jobs_and_list_watches_them_go(ada, ns):
    screen = ada.starts("kubectl train list --watch")
    for name in ("owl", "wren", "lark"):
        ns.submit(job("JAXJob", {"Worker": 1}, name=name))
        screen.await_text(name)
    done = ada.types("kubectl train delete owl crow wren")
    assert (done.returncode, done.stdout) == (2, "jaxjob/owl deleted\njaxjob/wren deleted\n")
    assert "no job crow" in done.stderr
    until("one is left", lambda: re.search(r"PROGRESS\nlark .*\n\n$", screen.shown()))
    screen.press_ctrl_c()


def test_an_update_reaches_new_pods_and_a_rerun_and_leaves_no_heap_of_old_code(ada, ns):
    def mounted(name):
        pod = until("it has a pod", lambda: ns.find("pods", f"{name}-worker-0"))["spec"]
        (sources,) = (it["projected"]["sources"] for it in pod["volumes"] if it["name"] == "training-code")
        return archive_of(code(ns)[it["configMap"]["name"]] for it in sources).extractfile("train.py").read()

    ada.types(f"{SUBMIT} -d --name owl train.py")
    suspend(ada, ns, "owl")
    assert "has this code already" in ada.types("kubectl train update owl").stdout
    assert "little in common" in ada.types("mkdir ../other; cd ../other; touch a; kubectl train update owl").stderr
    owl = Job(ns, "PyTorchJob", "owl")
    for version in range(2, 7):
        ada.write({"train.py": f"print({version})"})
        assert "1 file changed" in ada.types("kubectl train update owl").stderr
        asked = owl.get()["metadata"]["annotations"]["training.kubeflow.org/code"]
        until("it is adopted", lambda: owl.status()["tracking"].get("code", {}).get("running") == asked)  # noqa: B023
    assert len(code(ns)) == 3
    ada.types("kubectl train rerun owl -d --name wren; kubectl train resume owl")
    assert mounted("owl") == mounted("wren") == b"print(6)"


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
