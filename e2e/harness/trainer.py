"""The real controllers of JobSet and of Kubeflow Trainer, with their webhooks, as processes beside a control plane."""

import base64
import json
import subprocess
from pathlib import Path

from .api import path
from .cluster import Cluster
from .control_plane import API_ADDRESS, ControlPlane
from .job_sets import JOB_SETS, job_set
from .jobs import Object
from .manifests import only, parse, render
from .network import free_port
from .shell import ROOT

API = "trainer.kubeflow.org/v1alpha1"
TRAIN_JOBS, RUNTIMES = f"{API}/trainjobs", f"{API}/clustertrainingruntimes"
RUNTIME_PATCH = ROOT / "config/trainer-runtimes/patch.yaml"
# The programs insist on these folders, so each gets mounts of its own there, which needs root.
CERTIFICATES, ACCOUNT = "/tmp/k8s-webhook-server/serving-certs", "/run/secrets/kubernetes.io/serviceaccount"


class Neighbour:
    process: subprocess.Popen[bytes]
    name: str
    namespace: str

    def __init__(self, plane: ControlPlane, binary: Path, objects: list[Object], service: str, secret: str) -> None:
        self.plane, self._binary, self._secret = plane, binary, secret
        self.port, self.other_ports = free_port(), dict[str, int]()
        self.host = API_ADDRESS if isinstance(plane, Cluster) else "127.0.0.1"
        self._service = service
        self._certificates = plane.folder / f"{self.name}-certificates"
        self._certificates.mkdir()
        plane.apply(it for it in objects if it["kind"] != "Deployment")
        account = only(objects, "Deployment")["spec"]["template"]["spec"]["serviceAccountName"]
        token, self._token_file = plane.token(self.namespace, account), plane.folder / f"{self.name}-token"
        self._token_file.write_text(token)
        self._kubeconfig = plane.write_kubeconfig(token, self.namespace)

    def _start(self, configuration: Object, *flags: str) -> None:
        self._route()
        file = self.plane.folder / f"{self.name}.json"
        common = {
            "kind": "Configuration",
            "health": {"healthProbeBindAddress": f"127.0.0.1:{free_port()}"},
            "metrics": {"bindAddress": "0"},
            "webhook": {"host": self.host, "port": self.port},
            "leaderElection": {"leaderElect": False},
        }
        file.write_text(json.dumps(common | configuration))
        script = f"""mount -t tmpfs none /run && mkdir -p {CERTIFICATES} {ACCOUNT} &&
            mount --bind "$1" {CERTIFICATES} && cp "$2" {ACCOUNT}/token && shift 2 && exec "$@" """
        program: list[str | Path] = [self._binary, f"--config={file}", f"--kubeconfig={self._kubeconfig}", *flags]
        self.process = self.plane.spawn(
            self.name, ["unshare", "--mount", "sh", "-c", script, "sh", self._certificates, self._token_file, *program]
        )
        self.plane.await_program(self.name, self._fill_certificates_and_probe)

    def _route(self) -> None:
        if not isinstance(self.plane, Cluster):
            return self.plane.services.add(self.namespace, self._service, self.port)
        url, metadata = (
            path("services", self.namespace, self._service),
            {"name": self._service, "namespace": self.namespace},
        )
        named = {
            it.get("name"): it["port"]
            for it in self.plane.api.patch(url, {"spec": {"selector": None}})["spec"]["ports"]
        }
        ports = [
            {"name": name, "port": self.port if number == 443 else self.other_ports.get(name, number)}
            for name, number in named.items()
        ]
        subset = {"addresses": [{"ip": self.host}], "ports": ports}
        self.plane.apply([{"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": [subset]}])

    def _fill_certificates_and_probe(self) -> Object:
        """As a kubelet would fill its volume."""
        if self.process.poll() is not None:
            raise AssertionError(f"{self.name} exited {self.process.returncode}")
        secret = self.plane.api.get(path("secrets", self.namespace, self._secret))
        for name, content in sorted(secret.get("data", {}).items(), reverse=True):
            if not (self._certificates / name).exists():
                (self._certificates / name).write_bytes(base64.b64decode(content))
        return self._probe()

    def _probe(self) -> Object:
        raise NotImplementedError


class JobSetController(Neighbour):
    """`source` is a checkout of JobSet."""

    name, namespace = "jobset", "jobset-system"

    def __init__(self, plane: ControlPlane, binary: Path, source: Path) -> None:
        super().__init__(
            plane, binary, render(source / "config/default"), "jobset-webhook-service", "jobset-webhook-server-cert"
        )
        self._start({"apiVersion": "config.jobset.x-k8s.io/v1alpha1"})

    def _probe(self) -> Object:
        return self.plane.api.create(path(JOB_SETS, "default", dryRun="All"), job_set())


class Trainer(Neighbour):
    """`source` is a checkout of Trainer. Its server for progress is on."""

    name, namespace = "trainer", "kubeflow-system"

    def __init__(self, plane: ControlPlane, binary: Path, source: Path) -> None:
        self._source, service, secret = source, "kubeflow-trainer-controller-manager", "kubeflow-trainer-webhook-cert"
        super().__init__(plane, binary, manifests(source, "manager", plane.folder), service, secret)
        self.other_ports = {"status-server": 10443}
        settings = {"certManagement": {"webhookServiceName": service, "webhookSecretName": secret}}
        gates = ["--feature-gates=TrainJobStatus=true"] if isinstance(plane, Cluster) else []
        self._start({"apiVersion": "config.trainer.kubeflow.org/v1alpha1", **settings}, *gates)

    def shipped_runtime(self, file: str) -> Object:
        (runtime,) = parse((self._source / "manifests/base/runtimes" / file).read_text())
        return runtime

    def add_runtime(self, runtime: Object, name: str) -> None:
        """Installs it, and hands it to the operator as the manual says."""
        self.plane.api.create(path(RUNTIMES), runtime | {"metadata": runtime["metadata"] | {"name": name}})
        self.plane.kubectl("patch", "clustertrainingruntime", name, "--type", "merge", "--patch-file", RUNTIME_PATCH)

    def _probe(self) -> Object:
        return self.plane.api.create(path(RUNTIMES, dryRun="All"), self.shipped_runtime("torch_distributed.yaml"))


def manifests(source: Path, overlay: str, scratch: Path) -> list[Object]:
    """Without JobSet's, which they would download."""
    copy = scratch / f"trainer-manifests-{overlay}"
    subprocess.run(["cp", "-r", source / "manifests", copy], check=True)
    (copy / "third-party/jobset/kustomization.yaml").write_text("resources: []\n")
    return render(copy / "overlays" / overlay)
