"""Cluster defaults, restarts on request and the admission of `succeedWhen`, on a control plane."""

import json
import re

import pytest

from harness import LABEL, ROOT, free_port, job, operator_binary, pod_specs, run, stays, until
from harness.installs import chart_objects, cli
from harness.manifests import only, parse

WEEK = 604800


def manuals_defaults():
    """The flag that the chart makes of the manual's values."""
    (values,) = parse(
        re.findall(r"```yaml\n(defaultRunPolicy:.*?)```", (ROOT / "docs/install.md").read_text(), re.S)[0]
    )
    objects = chart_objects(values=values)
    (flag,) = (
        it for it in only(objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]["args"] if "{" in it
    )
    return flag


def test_a_job_gets_the_defaults_that_fit_it_and_keeps_them(ns, start_operator, tmp_path):
    flags = [manuals_defaults(), "--agent-image=agent:1"]
    first = start_operator(*flags, f"--supervisor-port={free_port()}")
    body = job("JAXJob", {"Worker": 1}, run={"backoffLimit": 2})
    owl = ns.start(body, pods=1)
    wren = ns.start(job("JAXJob", {"Worker": 1}, name="wren", run={"useDefaults": False}), pods=1)
    (event,) = until("the skip is told", lambda: [it for it in owl.events() if it["reason"] == "DefaultSkipped"])
    assert "restartStrategy" in event["message"] and "command" in event["message"]
    assert "defaults" not in wren.status() and owl.get()["spec"]["runPolicy"] == {"backoffLimit": 2, "suspend": False}

    (tmp_path / "owl.json").write_text(json.dumps(body))
    rendered = cli(ns.cluster, "render", tmp_path / "owl.json", *flags).stderr
    assert "POLICY" not in cli(ns.cluster, "status", "owl", "-n", ns.name).stdout
    for screen in (cli(ns.cluster, "status", "owl", "--policy", "-n", ns.name).stdout, rendered):
        assert re.search(r"backoffLimit +spec +2", screen), screen
        assert re.search(rf"ttlSecondsAfterFinished +the cluster's defaults +{WEEK}", screen)

    first.stop()
    start_operator("--default-run-policy={ttlSecondsAfterFinished: 0}")
    ns.kubelet.exit("owl-worker-0", 1)
    until("the whole job restarts", lambda: owl.status()["attempt"] == 1)
    hawk = ns.start(job("JAXJob", {"Worker": 1}, name="hawk"), pods=1)
    until("it has a new pod", lambda: [it["status"]["phase"] for it in owl.pods().values()] == ["Pending"])
    for name in ("owl", "wren", "hawk"):
        ns.kubelet.exit(f"{name}-worker-0", 0)
    until("the new job expires", lambda: not hawk.exists())
    stays("the older ones stay", lambda: owl.exists() and wren.exists(), 1)


def test_a_bad_default_stops_the_operator_at_its_start():
    done = run(operator_binary(), "--default-run-policy={failurePolicy: {restartScope: All}}", check=False)
    assert done.returncode == 2
    assert 'runPolicy.failurePolicy.restartScope: Unsupported value: "All"' in done.stderr


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ({"succeedWhen": {"replicaTypes": ["Master"]}}, ["succeedWhen.replicaTypes[0]", "Worker"]),
        ({"succeedWhen": {"operator": "Most"}}, ["succeedWhen.operator", '"All", "Any"']),
        ({"failurePolicy": {"maxIgnoredFailures": -1}}, ["failurePolicy.maxIgnoredFailures", "0"]),
    ],
)
def test_a_bad_field_is_refused_in_the_spec_and_in_the_annotation(ns, operator, policy, words):
    annotated = job("JAXJob", {"Worker": 1})
    annotated["metadata"]["annotations"] = {f"{LABEL}run-policy": json.dumps(policy)}
    until("the webhook reviews jobs", lambda: "reviewing jobs" in operator.log())
    for body in (job("JAXJob", {"Worker": 1}, run=policy), annotated):
        refusal = ns.refusal(body)
        assert all(word in refusal for word in words), refusal


def test_restart_starts_a_new_attempt_from_the_current_template(ns, operator):
    body = job("PyTorchJob", {"Master": 1, "Worker": 1}, restart="Never", run={"backoffLimit": 0})
    owl = ns.start(body, pods=2)
    pod_specs(body)["Worker"]["containers"][0]["image"] = "train:2"
    owl.edit(body["spec"])
    until("the edit is noticed", lambda: "restart" in owl.status().get("unappliedEdit", ""))
    before = set(owl.uids().values())
    assert cli(ns.cluster, "restart", "owl", "-n", ns.name).stdout == "pytorchjob/owl restarts as attempt 1\n"
    until("every pod is new", lambda: not ns.kubelet.reap() and len(set(owl.uids().values()) - before) == 2)
    ns.kubelet.run()
    owl.await_condition("Running")
    assert owl.pods()["owl-worker-0"]["spec"]["containers"][0]["image"] == "train:2"
    assert owl.status()["restarts"] == 0 and not owl.status().keys() & {"failures", "unappliedEdit"}

    ns.kubelet.exit("owl-master-0", 0)
    owl.await_condition("Succeeded")
    done = cli(ns.cluster, "restart", "owl", "-n", ns.name)
    assert done.returncode == 2 and "has Succeeded" in done.stderr
