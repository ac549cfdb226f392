"""The CRDs on a real API server with no webhook: what they accept, and that CEL agrees with the Rust rules."""

import json
import random
import subprocess

import pytest
import yaml

from harness import (
    KINDS,
    ROOT,
    ApiError,
    Namespace,
    job,
    operator_binary,
    path,
    pod_specs,
    render,
    replica_specs,
    tool,
    until,
)

CRDS = ROOT / "config/base/crds"
TYPES = {
    "PyTorchJob": ["Master", "Worker"],
    "TFJob": ["Chief", "Master", "PS", "Worker", "Evaluator"],
    "XGBoostJob": ["Master", "Worker"],
    "PaddleJob": ["Master", "Worker"],
    "JAXJob": ["Worker"],
    "MPIJob": ["Launcher", "Worker"],
}


@pytest.fixture(scope="module")
def ns(own_control_plane):
    own_control_plane.kubectl("apply", "-k", CRDS)
    own_control_plane.apply(render(CRDS), "--force-conflicts")
    return Namespace(own_control_plane)


def refusal(ns, body):
    try:
        ns.create(f"{body['kind'].lower()}s", body, dryRun="All")
    except ApiError as error:
        assert error.code == 422, error
        return error.message
    return None


def test_quantities_are_numbers_or_strings(ns):
    def with_cpu(cpu):
        return job("JAXJob", {"Worker": 1}, container={"resources": {"limits": {"cpu": cpu}}})

    assert [refusal(ns, with_cpu(cpu)) for cpu in (0.5, 2, "500m")] == [None] * 3
    for cpu in ("half", True, {}, {"a": 1}, [], [1]):
        assert "limits.cpu" in refusal(ns, with_cpu(cpu)), cpu


def test_run_policy_has_a_default_and_our_fields_are_explained(ns):
    assert ns.create("jaxjobs", job("JAXJob", {"Worker": 1}), dryRun="All")["spec"]["runPolicy"] == {"suspend": False}

    def explained():
        return ns.cluster.run(
            tool("kubectl"), "explain", "tfjob.spec.runPolicy.failurePolicy.restartScope", check=False
        ).stdout

    until("kubectl explains it", lambda: "the whole Job" in " ".join(explained().split()))


def test_only_three_fields_are_immutable(ns):
    owl = ns.submit(job("JAXJob", {"Worker": 1}, name="fixed", run={"schedulingPolicy": {"queue": "a"}}))
    owl.edit({"runPolicy": {"managedBy": "kubeflow.org/training-operator", "backoffLimit": 3}})
    for change in (
        {"managedBy": "kueue.x-k8s.io/multikueue"},
        {"serviceMode": "Shared"},
        {"schedulingPolicy": {"queue": "b"}},
    ):
        with pytest.raises(ApiError, match="is immutable"):
            owl.edit({"runPolicy": change})


def test_a_stored_job_that_breaks_the_rules_can_still_be_changed(ns):
    crd = path("customresourcedefinitions", name="paddlejobs.kubeflow.org")
    schema = "/spec/versions/0/schema/openAPIV3Schema"
    strict = ns.api.get(crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    broken = job(
        "PaddleJob",
        {"boss": -1},
        name="1.old",
        restart="never",
        run={"cleanPodPolicy": "none"},
        container={"image": ""},
    )
    broken["metadata"]["finalizers"] = ["example.com/keep"]
    ns.api.patch(
        crd,
        [{"op": "replace", "path": schema, "value": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}],
    )
    until("anything is accepted", lambda: not refusal(ns, broken))
    old = ns.submit(broken)
    ns.api.patch(crd, [{"op": "replace", "path": schema, "value": strict}])
    until("the rules are back", lambda: refusal(ns, {**broken, "metadata": {"name": "new"}}))

    old.edit({"runPolicy": {"suspend": True}})
    ns.api.patch(f"{old.path}/status", {"status": {"conditions": [{"type": "Created", "status": "True"}]}})
    assert "finalizers" not in ns.api.patch(old.path, {"metadata": {"finalizers": None}})["metadata"]


def random_job(dice):
    """Mostly right, and wrong only in ways that CEL can see."""

    def sometimes(usual, *odd):
        return dice.choice(odd) if dice.random() < 0.07 else dice.choice(usual)

    kind = dice.choice(list(KINDS))
    types = [name for name in TYPES[kind] if dice.random() < (0.4 if kind == "TFJob" else 0.9)]
    replicas = {
        sometimes([name], name.lower(), "Extra", "a_b"): sometimes([1, 1, 1, 2, 11], -1, 0, 0, 10_000) for name in types
    }
    replicas.update(sometimes([{}], {"worker": 1}))
    run = {
        "cleanPodPolicy": sometimes([None, "All"], "none", ""),
        "managedBy": sometimes([None, "kueue.x-k8s.io/multikueue"], "", "someone"),
        "backoffLimit": sometimes([None, 0], -1),
        "activeDeadlineSeconds": sometimes([None, 1], 0),
    }
    if kind != "TFJob" and dice.random() < 0.2:
        rule = {"action": sometimes(["FailJob"], "Fail"), "replicaTypes": [sometimes(["Worker"], "PS")]}
        rule["onExitCodes"] = {"operator": dice.choice(["In", "NotIn"]), "values": [sometimes([1], 0)]}
        run["failurePolicy"] = {"rules": [{**rule, "onPodConditions": sometimes([None, []], [{"type": "T"}])}]}
    body = job(
        kind, replicas, name=sometimes(["a", "n" * 51, "n" * 53, "n" * 54], "1st", "a.b", "n" * 55, "n" * 64), run=run
    )
    for replica in replica_specs(body).values():
        replica["restartPolicy"] = sometimes([None, "", "ExitCode"], "never")
        replica.update(sometimes([{}], {"replicas": None}))
    for pod in pod_specs(body).values():
        main = pod["containers"][0]
        pod["containers"] = sometimes(
            [[main]], [], [{**main, "image": ""}], [{**main, "name": "x"}], [main, {"name": "x"}]
        )
    if kind == "MPIJob":
        body["spec"].update(slotsPerWorker=sometimes([None, 1], 0), cleanPodPolicy=sometimes([None, "None"], "all"))
    if kind == "PyTorchJob":
        body["spec"]["nprocPerNode"] = sometimes([None, "2", "auto", "xpu"], "", "0", "-1", "+00")
        body["spec"]["elasticPolicy"] = dice.choice(
            [
                None,
                {},
                {
                    "minReplicas": sometimes([None, 1], 0, 20),
                    "maxReplicas": sometimes([None, 4, 11], 0, 10_001),
                    "nProcPerNode": sometimes([None, None, 2], 0, 3),
                    "maxRestarts": sometimes([None, 0], -1),
                    "rdzvPort": sometimes([None, 1], 0, 65536),
                    "rdzvConf": sometimes([None, [{"key": "a"}]], [{"value": "b"}], [{"key": ""}]),
                },
            ]
        )
    return body


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value


def test_cel_and_the_rust_rules_give_the_same_verdicts(ns, tmp_path):
    dice = random.Random(1)
    bodies = [without_nulls(random_job(dice)) for _ in range(1000)]
    for number, body in enumerate(bodies):
        (tmp_path / f"{number}.json").write_text(json.dumps(body))
    done = subprocess.run(
        [operator_binary(), "validate", "-o", "json", tmp_path], capture_output=True, text=True, check=False
    )
    findings = [each for each in json.loads(done.stdout) if each["severity"] == "error"]
    refused = 0
    for number, body in enumerate(bodies):
        by_rust = [each for each in findings if each["file"] == str(tmp_path / f"{number}.json")]
        by_cel = refusal(ns, body)
        assert bool(by_rust) == bool(by_cel), f"Rust: {by_rust}\nCEL: {by_cel}\n{json.dumps(body)}"
        refused += bool(by_cel)
    assert 200 < refused < 800


def nodes(schema, at=""):
    yield at, schema
    for name, child in schema.get("properties", {}).items():
        yield from nodes(child, f"{at}.{name}")
    for keyword, suffix in (("items", "[]"), ("additionalProperties", "{}")):
        if keyword in schema:
            yield from nodes(schema[keyword], at + suffix)


@pytest.mark.parametrize("kind", KINDS)
def test_the_schema_accepts_and_merges_as_upstreams_does(from_environment, kind):
    plural = f"{kind.lower()}s"
    files = from_environment("UPSTREAM_MANIFESTS") / f"base/crds/kubeflow.org_{plural}.yaml", CRDS / f"{plural}.yaml"
    theirs, ours = (yaml.load(file.read_text(), yaml.CSafeLoader)["spec"] for file in files)
    assert (theirs["names"], theirs["scope"]) == (ours["names"], ours["scope"])
    (theirs,), (ours,) = theirs["versions"], ours["versions"]
    assert theirs["subresources"] == ours["subresources"]
    assert theirs["additionalPrinterColumns"] == ours["additionalPrinterColumns"][:2]

    own = dict(nodes(ours["schema"]["openAPIV3Schema"]))
    same = [
        "type",
        "format",
        "pattern",
        "enum",
        "default",
        "x-kubernetes-list-type",
        "x-kubernetes-list-map-keys",
        "x-kubernetes-map-type",
    ]
    differences = []
    for at, their_node in nodes(theirs["schema"]["openAPIV3Schema"]):
        if at not in own:
            differences.append(f"{at} is missing")
            continue
        if added := set(own[at].get("required", [])) - set(their_node.get("required", [])):
            differences.append(f"{at} requires {added}")
        differences += [f"{at} {key}: {own[at].get(key)}" for key in same if own[at].get(key) != their_node.get(key)]
    assert differences == [".spec.runPolicy default: {}"]
