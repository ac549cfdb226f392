"""The real cert-manager's controller and CA injector, as processes beside a control plane."""

from pathlib import Path

from .control_plane import ControlPlane
from .manifests import parse
from .network import free_port


def start_cert_manager(plane: ControlPlane, controller: Path, injector: Path, crds: Path) -> None:
    """Both end with the control plane. Its webhook, which only checks its own objects, does not run."""
    plane.apply(crd for file in crds.glob("*.yaml") for crd in parse(file.read_text()))
    for name, binary, flags in [
        ("cert-manager", controller, [f"--internal-healthz-listen-address=127.0.0.1:{free_port()}"]),
        ("cainjector", injector, []),
    ]:
        common = ["--leader-elect=false", f"--metrics-listen-address=127.0.0.1:{free_port()}"]
        plane.spawn(name, [binary, f"--kubeconfig={plane.kubeconfig}", *common, *flags])
