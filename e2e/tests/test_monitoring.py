"""The metrics page, the alerts and the dashboard, against what the operator serves."""

import json
import math
import re
import shutil
from collections import defaultdict
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from harness import OPERATOR_NAME, ROOT, free_port, hardware, job, render, run, tool, until
from harness.manifests import only
from harness.operator import http_get

MONITORING = ROOT / "config/monitoring"
PAGE = (ROOT / "docs/metrics.md").read_text()
CASES = Path(__file__).with_name("alerts.test.yaml")
# Name, type and labels.
METRIC_ROW = re.compile(r"^\| `(\w+)` \| (counter|gauge|histogram) \|([^|]*)\|", re.MULTILINE)


@pytest.fixture(scope="module")
def rules():
    return only(render(MONITORING), "PrometheusRule")["spec"]


def alerts(rules):
    return [rule for group in rules["groups"] for rule in group["rules"]]


def live_a_day(ns, operator, name):
    """A job is blocked, runs, restarts, succeeds and expires; another fails."""
    policy = {"failurePolicy": {"restartScope": "Pod"}, "ttlSecondsAfterFinished": 0}
    owl = ns.submit(job("PyTorchJob", {"Master": 1}, name=name, run=policy, container=hardware.gpus(8)))
    (pod,) = owl.await_pods(1)
    ns.kubelet.wait(pod, "ImagePullBackOff")
    until("the job is blocked", lambda: operator.metric("training_operator_jobs_blocked", reason="ImagePull"))
    ns.kubelet.run(pod)
    owl.await_condition("Running")
    first = owl.uids()[pod]
    ns.kubelet.exit(pod, 1)
    until("the pod is replaced", lambda: owl.uids().get(pod, first) != first)
    ns.kubelet.run(pod)
    owl.await_condition("Running")
    ns.kubelet.exit(pod, 0)
    until("the job expires", lambda: not owl.exists())

    doomed = ns.start(job("TFJob", {"Worker": 1}, name=f"{name}-doomed"), pods=1)
    ns.kubelet.exit(*doomed.pods(), 1)
    doomed.await_condition("Failed")


def await_webhook(operator):
    until("the webhook is on", lambda: operator.metric("training_operator_webhook_state", state="active"))


def test_the_page_lists_what_is_served(control_plane, ns, start_operator):
    operator = start_operator("--webhook-lease-seconds=5")
    await_webhook(operator)
    live_a_day(ns, operator, "owl")
    with control_plane.services.dropped():
        until("a probe fails", lambda: operator.metric("training_operator_webhook_probe_failures_total"))

    text, labels = http_get(operator.metrics_port, "/metrics")[1], defaultdict(set)
    types = dict(re.findall(r"^# TYPE (\w+) (\w+)$", text, re.MULTILINE))
    for name, pairs in re.findall(r"^(\w+)\{(.*)\}", text, re.MULTILINE):
        labels[name if name in types else name.rpartition("_")[0]] |= set(re.findall(r'(\w+)="', pairs)) - {"le"}
    listed = {name: (kind, set(re.findall(r"`(\w+)`", cell))) for name, kind, cell in METRIC_ROW.findall(PAGE)}
    # It has a series only while a node is suspect, which test_node_faults.py brings about.
    assert listed.pop("training_operator_node_suspect") == ("gauge", {"node", "scope"})
    # So has this one only while a job is in trouble, as in test_gpu_time.py.
    listed.pop("training_operator_job_trouble")
    types.pop("training_operator_job_trouble", None)
    assert listed == {name: (kind, labels[name]) for name, kind in types.items()}
    assert '"owl' not in text


def test_the_alerts_fire_when_they_should(rules, tmp_path):
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    run(tool("promtool"), "test", "rules", shutil.copy(CASES, tmp_path))


def test_every_alert_has_a_case_a_line_on_the_page_and_real_metrics(rules):
    served = {name for name, _, _ in METRIC_ROW.findall(PAGE)}
    assert [rule["alert"] for rule in alerts(rules)] == re.findall(r"^\| `(Training\w+)` \|", PAGE, re.MULTILINE)
    for rule in alerts(rules):
        assert rule["alert"] in CASES.read_text()
        assert set(re.findall(r"\b[a-z]+(?:_[a-z]+){2,}\b", rule["expr"])) <= served


@pytest.fixture
def prometheus(control_plane, operator, tmp_path):
    """A real Prometheus that scrapes the operator, as a function from an API path to its data."""
    port, targets = free_port(), [{"targets": [f"127.0.0.1:{operator.metrics_port}"]}]
    scrape = {"job_name": OPERATOR_NAME, "scrape_interval": "1s", "static_configs": targets}
    (tmp_path / "prometheus.yaml").write_text(json.dumps({"scrape_configs": [scrape]}))
    flags = [f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/data"]
    process = control_plane.spawn("prometheus", [tool("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{port}"])

    def ask(url, **query):
        status, body = http_get(port, f"/api/v1/{url}?{urlencode(query)}")
        assert status == 200, body
        return json.loads(body)["data"]

    control_plane.await_program("prometheus", lambda: http_get(port, "/-/ready")[0] == 200)
    yield ask
    process.kill()


@pytest.mark.full
def test_every_query_of_the_dashboard_has_data(ns, operator, prometheus):
    dashboard = json.loads(only(render(MONITORING), "ConfigMap")["data"]["training-operator.json"])

    def figures(expression):
        values = [float(series["value"][1]) for series in prometheus("query", query=expression)["result"]]
        return [value for value in values if math.isfinite(value)]

    await_webhook(operator)
    # A rate needs a series to grow between two scrapes.
    for name in ("owl", "wren"):
        live_a_day(ns, operator, name)
        failed = operator.metric("training_operator_jobs_failed_total")
        until("it is scraped", lambda failed=failed: figures(f"sum(training_operator_jobs_failed_total) >= {failed}"))

    variables = {"$__rate_interval": "5m"}

    def filled(query):
        return re.sub(r"\$\w+", lambda variable: variables[variable[0]], query)

    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", filled(variable["query"])).groups()
            values = prometheus(f"label/{label}/values", **{"match[]": series})
            assert values, variable["name"]
            variables[f"${variable['name']}"] = variable.get("allValue", values[0])
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    assert len(queries) > 20
    assert [query for query in queries if not figures(filled(query))] == []
