"""The subcommands that need no cluster, held to what a cluster does."""

import json
import re

import pytest
import yaml

from harness import KINDS, ROOT, job, operator_binary, run, tool, until, variables
from harness.installs import VERSION
from harness.manifests import parse

JOB = yaml.safe_dump(job("TFJob", {"Worker": 2}), sort_keys=False)


def offline(*arguments, stdin="", env=None):
    return run(
        operator_binary(), *arguments, stdin=stdin, env={"KUBECONFIG": "/nonexistent", **(env or {})}, check=False
    )


def container(line):
    return JOB + f"            {line}\n"


def metadata(line):
    return JOB.replace("name: owl", f"name: owl\n  {line}")


def torch(replicas=None, **spec):
    return json.dumps(job("PyTorchJob", replicas or {"Master": 1, "Worker": 1}, **spec))


FILES = [
    JOB,
    JOB.replace("replicas", "replcas"),
    *(
        JOB.replace("replicas: 2", f"replicas: {value}")
        for value in ("2.0", "2.5", "'2'", "0x2", "1_0", "-1", "null", "3000000000")
    ),
    *(
        JOB.replace("name: owl", name)
        for name in ("generateName: owl-", f"generateName: {'o' * 55}", "name: Owl", "name: 1", "labels: {}")
    ),
    *map(
        metadata,
        [
            "labels: {a: 1}",
            "labels: {a/b/c: d}",
            "labels: {a: b c}",
            "labels: {a: null}",
            "lables: {}",
            "creationTimestamp: null",
            "annotations: {Example.org/A: b c}",
        ],
    ),
    JOB + "status: {}\n",
    JOB + "  runPolicy:\n",
    JOB + "  runPolicy: {suspend: yes}\n",
    JOB + "  runPolicy: {cleanPodPolicy: none}\n",
    JOB + "  backoffLimit: 1\n",
    JOB + "  unknown: null\n",
    JOB + "  successPolicy: Some\n",
    *map(
        container,
        [
            "image: again",
            "args: [1]",
            "args: [null]",
            "args: x",
            "env: [{name: A, value: on}]",
            "env: [{name: A, value: 2026-01-01}]",
            "env: [{name: A, value: 1e3}]",
            "env: [{name: A, value: 1.2.3}]",
            "env: [{name: A}, {name: A}]",
            "env: [{value: a}]",
            "ports: [{containerPort: 1}, {containerPort: 1, protocol: UDP}]",
            "ports: [{containerPort: 1}, {containerPort: 1, protocol: TCP}]",
            "resources: {limits: {cpu: 0.5, memory: 1Gi, nvidia.com/gpu: 1}}",
            "resources: {limits: {memory: 4GB}}",
            "resources: {limits: {cpu: true}}",
            "resources: {limits: {cpu: {}}}",
            "livenessProbe: {tcpSocket: {port: 1.5}}",
        ],
    ),
    torch({"Master": 2}),
    torch({"master": 1}),
    torch({"Worker": 2}, elasticPolicy={"nProcPerNode": 2}),
    torch(nprocPerNode=2),
    torch(run={"failurePolicy": {"restartScope": "Node"}}),
    torch(run={"failurePolicy": {"restartScope": "Job"}}, restart="OnFailure"),
    torch(container={"name": "main"}),
]


def test_validate_gives_the_clusters_verdicts_and_warnings(operator, ns, tmp_path):
    def create(file):
        command = ["create", "--dry-run=server", "--namespace", ns.name, "--filename", file]
        done = ns.cluster.run(tool("kubectl"), *command, check=False)
        return done.returncode == 0, re.findall("^Warning: (.*)", done.stderr, re.MULTILINE), done.stderr

    (tmp_path / "probe").write_text(JOB + "  successPolicy: Some\n")
    until("the webhook warns", lambda: create(tmp_path / "probe")[1])
    for number, text in enumerate(FILES):
        (tmp_path / f"{number}.yaml").write_text(text)
    remarks = json.loads(offline("validate", tmp_path, "--output=json").stdout)
    differences = []
    for number, text in enumerate(FILES):
        file = tmp_path / f"{number}.yaml"
        admitted, warnings, said = create(file)
        own = [remark for remark in remarks if remark["file"] == str(file)]
        valid = all(remark["severity"] == "warning" for remark in own)
        own_warnings = [
            f"{it['field']}: {it['message']}".removeprefix(": ") for it in own if "twice" not in it["message"]
        ]
        if valid != admitted or (valid and own_warnings != warnings):
            differences.append(f"{text}\nvalidate: {own}\ncluster: {said}")
    assert not differences, "\n\n".join(differences)


def samples():
    """Each file of examples/, and each YAML block of the manual that holds a whole object."""
    for file in sorted((ROOT / "examples").rglob("*.yaml")):
        if file.name != "kustomization.yaml":
            yield pytest.param(file.read_text(), id=str(file.relative_to(ROOT)))
    for page in [*ROOT.glob("README.md"), *sorted((ROOT / "docs").glob("*.md")), *(ROOT / "examples").rglob("*.md")]:
        blocks = re.findall(r"^```ya?ml\n(.*?)^```|<<'?EOF'?\n(.*?)^EOF", page.read_text(), re.MULTILINE | re.DOTALL)
        for number, block in enumerate(map("".join, blocks), 1):
            yield pytest.param(block, id=f"{page.relative_to(ROOT)}#{number}")


def completed(document):
    """A sample that shows only a part of a job, set into a whole one. None if it is no part of a job."""
    if "kind" in document and "apiVersion" in document:
        return document
    spec = document.get("spec") or ({"runPolicy": document["runPolicy"]} if "runPolicy" in document else {})
    if not spec and "metadata" not in document:
        return None
    kind = document.get("kind") or next((kind for kind, it in KINDS.items() if it.replica_map in spec), "PyTorchJob")
    usual = {"MPIJob": {"Launcher": 1, "Worker": 1}, "TFJob": {"Chief": 1, "Worker": 2, "Evaluator": 1}}
    whole = job(kind, usual.get(kind, {"Worker": 2}))
    return {**whole, "metadata": whole["metadata"] | document.get("metadata", {}), "spec": whole["spec"] | spec}


@pytest.mark.parametrize("text", list(samples()))
def test_every_sample_is_valid(text):
    documents = parse(text)
    assert documents
    if objects := [whole for each in documents if isinstance(each, dict) and (whole := completed(each))]:
        done = offline(
            "validate", "--warnings-as-errors", "-", stdin=text if objects == documents else yaml.safe_dump_all(objects)
        )
        assert done.returncode == 0, done.stdout


def test_validate_names_file_and_line_and_suits_ci(tmp_path):
    (tmp_path / "deep/.hidden").mkdir(parents=True)
    (tmp_path / "deep/.hidden/ignored.yaml").write_text("[")
    (tmp_path / "notes.txt").write_text("[")
    (tmp_path / "windows.yml").write_bytes(JOB.replace("\n", "\r\n").encode("utf-16"))
    done = offline("validate", tmp_path)
    assert (done.returncode, done.stdout) == (0, "1 job checked: 0 errors, 0 warnings\n")

    (tmp_path / "deep/bad.yaml").write_text(
        "apiVersion: v1\nkind: ConfigMap\n---\n" + JOB.replace("replicas", "replcas")
    )
    done = offline("validate", tmp_path)
    assert done.returncode == 1
    assert done.stdout.splitlines() == [
        f"{tmp_path}/deep/bad.yaml:11: error: spec.tfReplicaSpecs[Worker].replcas: "
        'unknown field; did you mean "replicas"?',
        "2 jobs checked: 1 error, 0 warnings (1 other object skipped)",
    ]


def test_input_that_cannot_be_checked_never_passes(tmp_path):
    (tmp_path / "huge.yaml").write_text("#" * (33 << 20))
    (tmp_path / "latin.yaml").write_bytes(b"a: \xe9\n")
    for file, code, words in [
        (tmp_path / "huge.yaml", 1, "larger than 32 MiB"),
        (tmp_path / "latin.yaml", 1, "save it as UTF-8"),
        (tmp_path / "absent.yaml", 2, "cannot read"),
        ("-", 2, "holds no objects"),
    ]:
        done = offline("validate", file)
        assert done.returncode == code and words in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("kind", "replicas"),
    [
        ("PyTorchJob", {"Master": 1, "Worker": 2}),
        ("TFJob", {"PS": 1, "Worker": 2}),
        ("MPIJob", {"Launcher": 1, "Worker": 2}),
    ],
)
def test_render_shows_what_the_operator_creates(operator, ns, kind, replicas):
    words = ["no", "0755", "1e3", "1_000", "12:30:45", "~", "2026-01-01", " a: b #c\n"]
    body = job(kind, replicas, container={"args": words})
    rendered = offline("render", "-", "--namespace", ns.name, stdin=json.dumps(body)).stdout
    # Through kubectl, whose YAML is the one that counts.
    read_back = ns.kubectl(
        "label", "--local", "--filename=-", "read=yes", "--output=jsonpath={@}{'\\n'}", stdin=rendered
    )
    objects = [json.loads(line) for line in read_back.splitlines()]
    pods = ns.submit(body).await_pods(3)
    expected = {each["metadata"]["name"]: each["spec"]["containers"][0] for each in objects if each["kind"] == "Pod"}
    assert expected.keys() == pods.keys()
    for name, main in expected.items():
        assert main["args"] == words
        assert variables(main) == variables(pods[name]["spec"]["containers"][0])
    services = {each["metadata"]["name"] for each in objects if each["kind"] == "Service"}
    until("the Services are those rendered", lambda: ns.items("services").keys() == services)


@pytest.mark.full
def test_render_needs_no_memory_for_what_it_has_printed():
    """Each of these pods names all the others, which makes some 300 MB."""
    body = json.dumps(job("TFJob", {"Worker": 3000}))
    for form, pod in {"yaml": "^kind: Pod$", "json": '"kind": "Pod"'}.items():
        script = f'set -o pipefail; ulimit -d 100000; "$0" render --output={form} - | grep --count "$1"'
        assert run("bash", "-c", script, operator_binary(), pod, stdin=body).stdout == "3000\n"


def test_render_refuses_an_invalid_job():
    done = offline("render", "-", stdin=torch({"Master": 2}))
    assert (done.returncode, done.stdout) == (1, "") and "[Master].replicas" in done.stderr


def test_it_is_a_kubectl_plugin(tmp_path):
    (tmp_path / "kubectl-train").symlink_to(operator_binary())

    def plugin(*arguments):
        return run(tool("kubectl"), "train", *arguments, stdin=JOB, env={"PATH": str(tmp_path)}).stdout

    assert "Usage: kubectl train" in plugin("--help")
    assert plugin("--version").split() == ["training-operator", VERSION]
    assert "namespace: lab" in plugin("-n", "lab", "render", "-")


def test_completions_complete():
    script = offline("completions", "bash").stdout
    press_tab = """
        read -ra registered < <(complete -p training-operator)
        COMP_WORDS=(training-operator va) COMP_CWORD=1
        "${registered[-2]}" training-operator va
        echo "$COMPREPLY"
    """
    assert run("bash", stdin=f"{script}\n{press_tab}").stdout == "validate\n"
    for shell in ("zsh", "fish", "powershell"):
        assert "training-operator" in offline("completions", shell).stdout


def test_a_missing_kubeconfig_is_explained():
    done = offline("list")
    assert done.returncode == 2 and "cannot read a kubeconfig" in done.stderr
