"""`submit`, `rerun`, `delete` and completion, as a user with the role `edit`. On a control plane."""

import base64
import io
import json
import random
import tarfile

import pytest

from harness import ROOT, job, until
from harness.manifests import parse
from harness.researcher import Researcher

SUBMIT = "kubectl train submit --image train:1"


@pytest.fixture
def ada(ns, operator, tmp_path):
    ada = Researcher(ns, tmp_path)
    ada.write({"train.py": "print(1)"})
    return ada


def archive_of(objects):
    parts = sorted(part for it in objects if it["kind"] == "ConfigMap" for part in it.get("binaryData", {}).items())
    return tarfile.open(fileobj=io.BytesIO(b"".join(base64.b64decode(content) for _, content in parts)))


def code(ns):
    return {name: it | {"kind": "ConfigMap"} for name, it in ns.items("configmaps").items() if "-code-" in name}


@pytest.mark.parametrize("is_repository", [True, False])
def test_the_folder_goes_whole_but_for_what_is_ignored_or_secret(ada, ns, is_repository):
    ignored = {"out/model.bin": "", "pkg/local.log": "", "notes.md": "", "pkg/__pycache__/a.pyc": ""}
    rules = {".gitignore": "\ufeffout/\r\n", "pkg/.gitignore": "*.log\n", ".trainignore": "*.md\n!vocab.key\n"}
    kept = {"pkg/deep/mod é.py": "x = 1", "run.sh": "", "vocab.key": "", ".env.example": ""}
    secret = {".env": "", "pkg/id_rsa": "", ".aws/config": ""}
    ada.write(ignored | rules | kept | secret | ({".git/HEAD": ""} if is_repository else {}))
    (ada.folder / "run.sh").chmod(0o755)
    (ada.folder / "data").symlink_to("/data")
    done = ada.types(f"{SUBMIT} --dry-run -o yaml train.py")
    assert "usually hold secrets: .aws/config, .env, pkg/id_rsa" in done.stderr
    files = {it.name: it for it in archive_of(parse(done.stdout)) if not it.isdir()}
    assert files.keys() == {"train.py", "data", *rules, *kept}
    assert (files["run.sh"].mode & 0o777, files["data"].linkname) == (0o755, "/data")
    assert set(ada.types(f"{SUBMIT} --dry-run train.py").stdout.splitlines()) == files.keys()
    assert not ns.items("pytorchjobs")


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

    second = ada.types(f"kubectl train rerun {first} --detach").stdout.strip().removeprefix("pytorchjob/")
    assert len(second) == len(first) and second != first
    assert ada.types(f"kubectl train delete {first}").stdout == f"pytorchjob/{first} deleted\n"
    until("the first job's code has gone", lambda: len(code(ns)) == 3, 90)
    assert archive_of(code(ns).values()).extractfile("table.bin").read() == weights
    pod = until("the new job has its pod", lambda: ns.find("pods", f"{second}-worker-0"))["spec"]
    (sources,) = (it["projected"]["sources"] for it in pod["volumes"] if it["name"] == "training-code")
    assert [it["configMap"]["name"] for it in sources] == sorted(code(ns))
    assert [it["subPath"] for it in pod["containers"][0]["volumeMounts"] if "subPath" in it] == [first]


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
