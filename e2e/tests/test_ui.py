"""`ui` in a real Chromium, on a real API server whose pods run only in name."""

import http.client
import json
import re
import socket
from pathlib import Path

import pytest
from playwright.sync_api import expect

from harness import (
    LABEL,
    OPERATOR_NAMESPACE,
    ROOT,
    Namespace,
    free_port,
    hardware,
    job,
    job_sets,
    path,
    until,
    web_page,
)
from harness.researcher import Researcher
from harness.web_page import PageServer, photograph

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'


@pytest.fixture
def lab(supervised_plane):
    namespace = Namespace(supervised_plane)
    yield namespace
    namespace.close()


def as_administrator(namespace, *flags, **options):
    plane = namespace.cluster
    return PageServer(plane.write_kubeconfig(plane.admin_token, namespace.name), *flags, **options)


def owned(body, owner):
    body["metadata"]["annotations"] = {f"{LABEL}submitted-by": owner}
    return body


def names(page):
    return page.get_by_role("table", name="Jobs").get_by_role("rowheader").get_by_role("link")


def test_jobs_are_live_and_each_filter_and_order_has_an_address(lab, page):
    with as_administrator(lab) as server:
        page.goto(server.link)
        expect(page.get_by_role("heading", name=f"No jobs in namespace {lab.name}")).to_be_visible()
        assert server.token not in page.url

        lab.start(owned(job("PyTorchJob", {"Worker": 2}, name="owl", container=hardware.gpus(8)), "ada"), 2)
        lab.start(owned(job("JAXJob", {"Worker": 1}, name="wren", container=hardware.gpus(1)), "bo"), 1)
        lab.submit(job("TFJob", {"Worker": 1}, name="kite", run={"suspend": True}))
        lab.kubelet.wait(*lab.submit(job("XGBoostJob", {"Master": 1}, name="rook")).await_pods(1), "ErrImagePull")
        owl = page.get_by_role("row").filter(has_text="owl")
        expect(owl.get_by_role("cell")).to_contain_text(["Running", "ada", "16/16"])
        expect(page.get_by_role("row").filter(has_text="rook")).to_contain_text("ImagePull")
        photograph(page, "jobs")

        page.get_by_role("link", name="GPUs").click()
        expect(names(page)).to_have_text(["owl", "wren", "kite", "rook"])
        page.get_by_role("link", name="GPUs").click()
        page.get_by_role("link", name="Running").click()
        page.reload()
        expect(names(page)).to_have_text(["wren", "owl"])
        page.get_by_label("Owner").select_option("bo")
        expect(names(page)).to_have_text(["wren"])
        page.go_back()
        page.get_by_role("link", name="In trouble").click()
        expect(names(page)).to_have_text(["rook"])

        page.goto(f"{server.origin}/usage")
        expect(page.get_by_role("rowheader")).to_have_text(
            [re.compile("ada.*16 GPUs now"), re.compile("bo.*1 GPU now")]
        )
        photograph(page, "usage")
        page.get_by_role("link", name="ada").click()
        expect(names(page)).to_have_text(["owl"])
        lab.delete("pytorchjobs", "owl")
        expect(page.get_by_role("heading", name="No job matches")).to_be_visible()


def test_the_keyboard_reaches_a_failed_job_whose_text_stays_text(lab, page):
    owl = lab.start(owned(job("PyTorchJob", {"Worker": 3}, restart="Never"), MARKUP), 3)
    lab.submit(job("JAXJob", {"Worker": 1}, name="wren"))
    lab.kubelet.exit("owl-worker-1", 3, terminated={"message": MARKUP})
    owl.await_condition("Failed")
    with as_administrator(lab) as server:
        page.goto(server.link)
        expect(page.get_by_role("row").filter(has_text="owl")).to_contain_text(MARKUP)
        page.keyboard.type("/failed")
        expect(names(page)).to_have_text(["owl"])
        for _ in range(11):
            page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page).to_have_url(f"{server.origin}/jobs/{lab.name}/pytorchjob/owl")
        expect(page.get_by_text("This job has no supervisor.")).to_be_visible()
        for key in ("Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_role("region", name="Timeline").locator("pre")).to_contain_text(MARKUP)
        expect(page.get_by_role("region", name="Timeline").locator("pre")).to_be_visible()

        chosen = page.get_by_role("listbox").get_by_role("option", selected=True)
        expect(chosen).to_have_accessible_name("worker-1: Error (exit 3)")
        expect(chosen).to_contain_text("×")
        for key in ("Tab", "Tab", "ArrowRight"):
            page.keyboard.press(key)
        expect(page).to_have_url(re.compile("replica=worker-2"))
        assert page.locator("main img, main script").count() == 0 and page.title().startswith("owl")
        photograph(page, "failed")

        owl.delete()
        expect(page.get_by_role("alert").first).to_contain_text(re.compile("was deleted|no job owl"))


def get(server, url, method="GET", **headers):
    connection = http.client.HTTPConnection(server.origin.removeprefix("http://"))
    connection.request(method, url, headers=headers)
    return connection.getresponse()


def test_only_its_own_page_with_the_token_is_answered(lab):
    with as_administrator(lab) as server, as_administrator(lab) as other:
        token = {"Authorization": f"Bearer {server.token}"}
        owl = f"/api/jobs/{lab.name}/pytorchjob/owl"
        for url in (
            "/api/session",
            "/api/jobs",
            "/api/nodes",
            owl,
            f"{owl}/ranks",
            f"{owl}/stacks",
            f"{owl}/logs?replica=a",
        ):
            assert get(server, url, **token).status == 200
            assert get(server, url).status == get(other, url, **token).status == 401
            assert get(server, url, **token, Host="example.com").status == 403
            assert get(server, url, **token, Origin=other.origin).status == 403
            assert get(server, url, "POST", **token).status == 405
        assert "default-src 'none'" in get(server, "/").headers["Content-Security-Policy"]
        assert "no namespace" in json.load(get(server, "/api/jobs?namespace=..%2Fx", **token))["trouble"]["message"]
        port = int(server.origin.rpartition(":")[2])
        assert f"{socket.htonl(0x7F000001):08X}:{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()


def test_the_browser_is_opened_with_an_address_that_works_once(lab, browser, page, tmp_path):
    (opener := tmp_path / "xdg-open").write_text(f'#!/bin/sh\necho "$1" >{tmp_path}/opened\n')
    opener.chmod(0o755)
    with as_administrator(lab, env={"PATH": str(tmp_path)}) as server:
        address = until(
            "it opens", lambda: (tmp_path / "opened").exists() and (tmp_path / "opened").read_text().strip()
        )
        assert server.token not in address
        page.goto(address)
        expect(page.get_by_role("heading", name="No jobs in")).to_be_visible()
        with web_page.window(browser) as stranger:
            stranger.goto(address)
            expect(stranger.get_by_role("alert")).to_contain_text("This page needs its token.")


def grant(namespace, name, verbs, resources):
    namespace.kubectl("create", "role", name, f"--verb={verbs}", f"--resource={resources}")
    namespace.kubectl("create", "rolebinding", name, f"--role={name}", f"--serviceaccount={namespace.name}:default")


def test_it_names_a_missing_right_and_goes_on_when_that_is_granted(lab, page):
    lab.start(job("PyTorchJob", {"Worker": 1}), 1)
    lab.submit(job("JAXJob", {"Worker": 1}, name="hidden"))
    with PageServer(lab.cluster.write_kubeconfig(lab.cluster.token(lab.name, "default"), lab.name)) as server:
        page.goto(server.link)
        expect(page.get_by_role("alert")).to_contain_text("you may not list jobs here")
        grant(lab, "jobs", "get,list", "pytorchjobs")
        expect(names(page)).to_have_text(["owl"])
        expect(page.get_by_text(re.compile("You may not list these kinds.*JAXJob"))).to_be_visible()
        names(page).click()
        expect(page.get_by_role("alert")).to_contain_text("you may not list the pods")
        grant(lab, "pods", "get,list,watch", "pods")
        expect(page.get_by_role("option", name="worker-0: Running")).to_be_visible()
        expect(page.get_by_role("alert")).to_contain_text(re.compile("You lack a right.*pods/log", re.S))

        page.get_by_role("link", name="Nodes").click()
        page.get_by_label("The operator's namespace").fill(OPERATOR_NAMESPACE)
        page.keyboard.press("Enter")
        expect(page).to_have_url(re.compile(f"operator={OPERATOR_NAMESPACE}"))
        expect(page.get_by_role("alert")).to_contain_text(re.compile(f'You lack a right.*"{OPERATOR_NAMESPACE}"', re.S))


def test_a_suspect_node_is_shown_with_its_evidence(lab, page):
    owl = lab.submit(job("JAXJob", {"Worker": 1}, run={"failurePolicy": {}}))
    with as_administrator(lab) as server:
        page.goto(server.address("/nodes"))
        expect(page.get_by_role("heading", name="No node is suspect")).to_be_visible()
        lab.api.create(path("nodes"), {"metadata": {"name": "n7"}})
        lab.kubelet.run(*owl.await_pods(1), node="n7")
        owl.await_condition("Running")
        lab.kubelet.exit("owl-worker-0", 139)
        expect(page.get_by_role("region", name="n7").get_by_role("cell")).to_contain_text(["exit 139", "the program"])
        photograph(page, "nodes")
        page.get_by_role("link", name=f"{lab.name}/owl").click()
        expect(page.get_by_role("button", name="Fault 1: Error")).to_be_visible()


def test_the_manuals_command_serves_the_page(lab, page, tmp_path):
    (command,) = re.findall(r"```sh\n(.*?)\n```", (ROOT / "docs/ui.md").read_text(), re.S)
    lab.submit(job("JAXJob", {"Worker": 1}))
    ada = Researcher(lab, tmp_path)
    (ada.home / "bin/xdg-open").symlink_to("/bin/true")
    terminal = ada.starts(command)
    try:
        terminal.await_text("Ctrl-C")
        page.goto(terminal.shown().split()[0])
        expect(names(page)).to_have_text(["owl"])
    finally:
        terminal.process.kill()


# This comes last, since an operator that loses its Lease in the outage exits.
def test_it_outlasts_the_api_server_an_expired_login_and_its_own_restart(lab, page):
    plane, port = lab.cluster, f"--port={free_port()}"
    lab.submit(job("JAXJob", {"Worker": 1}))
    kubeconfig = plane.write_kubeconfig("expired", lab.name)
    with PageServer(kubeconfig, port) as server:
        page.goto(server.link)
        expect(page.get_by_role("alert")).to_contain_text("does not accept your credentials")
        plane.write_kubeconfig(plane.admin_token, lab.name).replace(kubeconfig)
        expect(names(page)).to_have_text(["owl"])

        plane.stop_api_server()
        try:
            expect(page.get_by_role("alert")).to_contain_text(
                re.compile("cannot be reached.*What you see is from", re.S)
            )
            expect(names(page)).to_have_text(["owl"])
            photograph(page, "unreachable")
        finally:
            plane.start_api_server()
        # A kind that is installed later shows up too.
        plane.apply([job_sets.stand_in_crd()])
        lab.api.create(
            path("jobset.x-k8s.io/v1alpha2/jobsets", lab.name), job_sets.job_set(job_sets.role(), name="set")
        )
        expect(names(page)).to_have_text(["set", "owl"], timeout=90_000)
        expect(page.get_by_role("alert")).to_have_count(0)

    expect(page.get_by_role("alert")).to_contain_text("server does not answer")
    with PageServer(kubeconfig, port) as server:
        expect(page.get_by_role("alert")).to_contain_text("needs its token")
        page.goto(server.link)
        expect(page.get_by_role("alert")).to_have_count(0)
        expect(names(page)).to_have_count(2)
