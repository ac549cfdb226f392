"""The chart, the overlays and the components, without a cluster."""

import json
import os
import re
import shutil

import pytest
import yaml

from harness import KINDS, ROOT, STANDALONE, CommandError, render, run, tool
from harness.installs import CHART, COMPONENTS, HELMS, KUBEFLOW, VERSION, chart_objects, overlay
from harness.manifests import only, parse

HELM_LABELS = ("app.kubernetes.io/", "helm.sh/", "argocd.argoproj.io/")
# The chart's settings that match each component.
SETTINGS = {
    "agent": "agent.enabled=true",
    "cert-manager": "certManager.enabled=true",
    "high-availability": "replicas=2",
    "kueue": "kueue.enabled=true",
    "mpijob-v2beta1": "mpiJobVersion=v2beta1",
    "jobset": "kinds.jobset=true",
    "network-policy": "networkPolicy.enabled=true",
    "one-namespace": "watchNamespace={namespace}",
    "platform-assigns-user": "platformAssignsUser=true",
    "service-monitor": "serviceMonitor.enabled=true",
    "without-user-roles": "userRoles.enabled=false",
    "without-webhook": "webhook.enabled=false",
}
WITHOUT_KIND = [f"without-{kind.lower()}" for kind in KINDS]


def essence(objects, namespace="kubeflow"):
    """What the objects mean to a cluster, without Helm's bookkeeping and its test."""

    def strip(metadata):
        for field in ("labels", "annotations"):
            kept = {key: value for key, value in metadata.pop(field, {}).items() if not key.startswith(HELM_LABELS)}
            metadata[field] = kept

    found = {}
    # A one-namespace release adds the namespace to the names of objects outside namespaces.
    for each in json.loads(json.dumps(objects).replace(f"training-operator-{namespace}", "training-operator")):
        strip(each["metadata"])
        if each["kind"] == "Deployment":
            strip(each["spec"]["template"]["metadata"])
            container = each["spec"]["template"]["spec"]["containers"][0]
            defaults = {
                "--webhook-lease-seconds=120",
                "--webhook-configuration-name=validator.training-operator.kubeflow.org",
            }
            container["args"] = {
                flag.replace("$(MY_POD_NAMESPACE)", namespace) for flag in container["args"]
            } - defaults
        for subject in each.get("subjects", []):
            subject.setdefault("namespace", each["metadata"].get("namespace"))
        if each["kind"] != "Namespace" and not each["metadata"]["name"].endswith("-test"):
            found[each["kind"], each["metadata"]["name"]] = each
    return found


@pytest.mark.parametrize("helm", HELMS)
def test_the_chart_installs_what_the_standalone_overlay_does(helm):
    assert essence(chart_objects(helm=helm)) == essence(render(STANDALONE))


def test_the_platform_overlay_adds_only_a_policy_and_user_roles():
    objects = essence(render(KUBEFLOW))
    for role in ("admin", "edit", "view"):
        labels = objects.pop(("ClusterRole", f"kubeflow-training-{role}"))["metadata"]["labels"]
        assert labels[f"rbac.authorization.kubeflow.org/aggregate-to-kubeflow-{role}"] == "true"
    assert objects == essence(chart_objects("networkPolicy.enabled=true", "userRoles.enabled=false"))


def test_every_component_is_compared():
    assert {folder.name for folder in COMPONENTS.iterdir()} == {*SETTINGS, *WITHOUT_KIND}


@pytest.mark.parametrize(
    "components",
    [[each for each in SETTINGS if each != left] for left in ("cert-manager", "without-webhook")],
    ids=["no webhook", "webhook"],
)
def test_components_and_values_agree_in_another_namespace(components, tmp_path):
    moved = overlay(tmp_path / "moved", namespace="ml")
    kustomized = render(overlay(tmp_path / "own", *components, base=moved, namespace="ml"))
    settings = [SETTINGS[each].format(namespace="ml") for each in components]
    assert essence(chart_objects(*settings, namespace="ml"), "ml") == essence(kustomized, "ml")


def test_kinds_can_be_left_out(tmp_path):
    def crds(objects):
        return [each["spec"]["names"]["kind"] for each in objects if each["kind"] == "CustomResourceDefinition"]

    others = [kind.lower() for kind in KINDS if kind != "TFJob"]
    charted = chart_objects(*(f"kinds.{kind}=false" for kind in others))
    assert crds(charted) == crds(render(overlay(tmp_path, *(f"without-{kind}" for kind in others)))) == ["TFJob"]
    rest = json.dumps([each for each in charted if each["kind"] != "CustomResourceDefinition"])
    assert "--enable-scheme=tfjob" in rest
    assert not [word for word in (*others, "pods/exec", "serviceaccounts") if word in rest]


def test_no_right_reaches_other_secrets_or_webhook_configurations():
    for role in (each for each in [*render(STANDALONE), *chart_objects()] if "rules" in each):
        for rule in role["rules"]:
            assert "*" not in [*rule["apiGroups"], *rule["resources"], *rule["verbs"]]
            if "secrets" in rule["resources"]:
                assert role["kind"] == "Role" and ("resourceNames" in rule or rule["verbs"] == ["create"])
            if "validatingwebhookconfigurations" in rule["resources"]:
                assert "resourceNames" in rule


def test_v2beta1_adds_no_right_to_secrets_but_to_create_them():
    def verbs(*settings):
        roles = [each for each in chart_objects(*settings) if each["kind"] == "ClusterRole"]
        return [rule["verbs"] for role in roles for rule in role["rules"] if "secrets" in rule["resources"]]

    assert verbs("mpiJobVersion=v2beta1") == [["create"]]
    assert verbs("mpiJobVersion=v2beta1", "kinds.mpijob=false") == verbs() == []


def test_versions_agree():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == VERSION
    assert only(render(STANDALONE), "Deployment")["spec"]["template"]["spec"]["containers"][0]["image"].endswith(
        f":{VERSION}"
    )


def test_values_reach_the_pod():
    settings = [
        "crds.install=false",
        "image.repository=r.test/o",
        f"image.digest=sha256:{'a' * 64}",
        "imagePullSecrets[0].name=pull",
        "nodeSelector.pool=system",
        "tolerations[0].operator=Exists",
        "priorityClassName=high",
        "podLabels.team=ml",
        "podSecurityContext.runAsUser=null",
        "extraArgs[0]=--cluster-domain=a: b",
        "gangSchedulerName=volcano",
    ]
    objects = chart_objects(*settings)
    template = only(objects, "Deployment")["spec"]["template"]
    for pod in (template["spec"], only(objects, "Pod")["spec"]):
        assert pod["containers"][0]["image"] == f"r.test/o@sha256:{'a' * 64}"
        assert (pod["imagePullSecrets"], pod["nodeSelector"]) == ([{"name": "pull"}], {"pool": "system"})
        assert (pod["tolerations"], pod["priorityClassName"]) == ([{"operator": "Exists"}], "high")
        assert "runAsUser" not in pod["securityContext"]
    assert template["metadata"]["labels"]["team"] == "ml"
    assert {"--cluster-domain=a: b", "--gang-scheduler-name=volcano"} <= {*template["spec"]["containers"][0]["args"]}


@pytest.mark.parametrize(
    ("setting", "limits"),
    [
        ("replicas=1", {"memory": "1Gi"}),
        ("resources.requests.memory=2Gi", None),
        ("resources.limits.memory=256Mi", {"memory": "256Mi"}),
    ],
)
def test_the_memory_limit_never_meets_a_users_own_resources(setting, limits):
    pod = only(chart_objects("crds.install=false", setting), "Deployment")["spec"]["template"]["spec"]
    assert pod["containers"][0]["resources"].get("limits") == limits


@pytest.mark.parametrize("release", ["a" * 53, "1.2", "true"])
def test_any_release_name_gives_valid_names(release):
    objects = chart_objects("crds.install=false", release=release, namespace="123")
    assert re.fullmatch("[a-z]([-a-z0-9]{0,61}[a-z0-9])?", only(objects, "Service")["metadata"]["name"])
    for each in objects:
        assert each["metadata"].get("namespace", "123") == "123"
        assert all(isinstance(value, str) and len(value) <= 63 for value in each["metadata"]["labels"].values())


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("replicaCount=2", "replicaCount"),
        ("kinds.mxjob=true", "mxjob"),
        ("mpiJobVersion=v2", "mpiJobVersion"),
        ("webhook.leaseSeconds=2", "leaseSeconds"),
        (",".join(f"kinds.{kind.lower()}=false" for kind in KINDS), "enable at least one"),
    ],
)
def test_bad_values_are_refused(setting, words):
    with pytest.raises(CommandError) as refusal:
        chart_objects(setting)
    assert words in refusal.value.stderr


def test_the_packaged_chart_holds_the_crds(tmp_path):
    run(tool("helm"), "lint", "--strict", CHART)
    run(tool("helm"), "package", CHART, "--destination", tmp_path)
    rendered = run(tool("helm3"), "template", tmp_path / f"training-operator-{VERSION}.tgz").stdout
    assert rendered.count("helm.sh/resource-policy: keep") == len(KINDS)


def test_the_chart_works_from_a_copy_that_drops_links(tmp_path):
    """As Flux makes one."""

    def links(folder, names):
        return [name for name in names if os.path.islink(os.path.join(folder, name))]

    copy = shutil.copytree(CHART, tmp_path / "chart", ignore=links)
    assert run(tool("helm"), "template", "a", copy).stdout == run(tool("helm"), "template", "a", CHART).stdout


@pytest.mark.parametrize(("setting", "user"), [("replicas=1", None), ("podSecurityContext.runAsUser=7", 7)])
def test_on_openshift_the_chart_names_no_user_of_its_own(setting, user):
    flags = ["--api-versions=security.openshift.io/v1", f"--set=crds.install=false,{setting}"]
    objects = parse(run(tool("helm"), "template", CHART, *flags).stdout)
    for pod in (only(objects, "Deployment")["spec"]["template"], only(objects, "Pod")):
        assert pod["spec"]["securityContext"].get("runAsUser") == user


def test_aks_is_told_to_leave_the_selectors_alone():
    for objects in (render(STANDALONE), render(KUBEFLOW), chart_objects("certManager.enabled=true")):
        annotations = only(objects, "ValidatingWebhookConfiguration")["metadata"]["annotations"]
        assert annotations["admissions.enforcer/disabled"] == "true"


def test_the_values_reference_is_current():
    """Each value is described by the comment above it in values.yaml. UPDATE=1 rewrites the page."""
    text = (CHART / "values.yaml").read_text()
    values, rows, section = yaml.safe_load(text), {}, ""
    for comment, indent, key in re.findall(r"^(?: *# (.*)\n)?( *)(\w+):", text, re.MULTILINE):
        section = section if indent else key
        if comment:
            rows[f"{section}.{key}" if indent else key] = (values[section][key] if indent else values[key], comment)
    for key, value in values.items():
        assert key in rows or all(f"{key}.{inner}" in rows for inner in value), f"{key} lacks a comment"
    page = "\n".join(
        [
            "# Chart values",
            "",
            "<!-- Generated from charts/training-operator/values.yaml by `make generate`. -->",
            "",
            "The values of the Helm chart. [Installing](install.md) shows their use.",
            "",
            "| Value | Default | Meaning |",
            "|---|---|---|",
            *(f"| `{key}` | `{json.dumps(default)}` | {comment} |" for key, (default, comment) in rows.items()),
            "",
        ]
    )
    reference = ROOT / "docs/chart-values.md"
    if os.environ.get("UPDATE"):
        reference.write_text(page)
    assert reference.read_text() == page, "run `make generate`"
