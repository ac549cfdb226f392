"""The real cert-manager's controller and CA injector, as processes beside a control plane."""

from pathlib import Path

from .control_plane import ControlPlane
from .manifests import parse
from .network import free_port


def start_cert_manager(plane: ControlPlane, controller: Path, injector: Path, crds: Path) -> None:
    """Both end with the control plane. Its webhook, which only checks its own objects, does not run."""
    plane.apply(crd for file in crds.glob("*.yaml") for crd in parse(file.read_text()))
    addresses = [f"--{name}-listen-address=127.0.0.1:{free_port()}" for name in ("metrics", "internal-healthz")]
    plane.spawn("cert-manager", [controller, "--leader-elect=false", *addresses, f"--kubeconfig={plane.kubeconfig}"])
    flags = ["--leader-elect=false", "--metrics-listen-address=0"]
    plane.spawn("cainjector", [injector, *flags], {"KUBECONFIG": str(plane.kubeconfig)})
