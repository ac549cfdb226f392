"""The real Katib on real nodes, under its own manifests, with MySQL as a process beside the control plane."""

from dataclasses import replace
from pathlib import Path

from . import images
from .api import path
from .cluster import Cluster
from .control_plane import API_ADDRESS
from .frameworks import Framework, runtime
from .manifests import parse, render
from .shell import run
from .tools import environment
from .waiting import until

API = "kubeflow.org/v1beta1"
NAMESPACE = "kubeflow"
# Each image, and the program in it.
PROGRAMS = {
    "katib-controller": "katib-controller",
    "katib-db-manager": "katib-db-manager",
    "file-metrics-collector": "file-metricscollector",
    "suggestion-goptuna": "goptuna-suggestion",
}
# What Katib's service for early stopping needs. A test mounts it into that pod.
MEDIAN_STOP = Framework(
    "katib-medianstop",
    conda=["python=3.11", "libstdcxx"],
    pip=["grpcio", "protobuf==4.*", "googleapis-common-protos", "kubernetes==22.6.0"],
)


def start_katib(cluster: Cluster, binaries: Path, manifests: Path) -> None:
    """`manifests` is that folder of Katib's source."""
    _start_mysql(cluster)
    folder = manifests / "v1beta1/installs/katib-standalone"
    (kustomization,) = parse((folder / "kustomization.yaml").read_text())
    built = {name: images.Image({f"/{it}": binaries / it}, entrypoint=[f"/{it}"]) for name, it in PROGRAMS.items()}
    # The collector calls it to find the process that it stops early.
    pgrep, collector = images.system_program("pgrep"), "file-metrics-collector"
    built[collector] = built[collector].plus({"/bin/pgrep": pgrep, **images.libraries(pgrep)})
    for name, image in {**built, "earlystopping-medianstop": _median_stop(manifests.parent)}.items():
        cluster.load(image, f"ghcr.io/kubeflow/katib/{name}:{kustomization['images'][0]['newTag']}")
    objects = [it for it in render(folder) if it["metadata"]["name"] not in ("katib-mysql", "katib-ui")]
    manager = next(it for it in objects if (it["kind"], it["metadata"]["name"]) == ("Deployment", "katib-db-manager"))
    variables = manager["spec"]["template"]["spec"]["containers"][0]["env"]
    variables.append({"name": "KATIB_MYSQL_DB_HOST", "value": API_ADDRESS})
    cluster.apply(objects)
    for name in ("katib-controller", "katib-db-manager"):
        url = path("deployments", NAMESPACE, name)
        until(f"{name} is ready", lambda: cluster.api.get(url)["status"].get("readyReplicas"), 240)  # noqa: B023


def _median_stop(source: Path) -> images.Image:
    main, protocol = "cmd/earlystopping/medianstop/v1beta1/main.py", "pkg/apis/manager/v1beta1/python"
    files = [source / main, *source.glob(f"{protocol}/*.py"), *source.glob("pkg/earlystopping/**/*.py")]
    image = runtime().plus({f"/katib/{file.relative_to(source)}": file for file in files})
    return replace(image, entrypoint=["env", f"PYTHONPATH=/katib:/katib/{protocol}", "python", f"/katib/{main}"])


def _start_mysql(cluster: Cluster) -> None:
    folder = cluster.folder / "mysql"
    folder.mkdir()
    # The password is the one in Katib's manifests.
    (folder / "init.sql").write_text(
        "CREATE DATABASE katib;\nCREATE USER root@'%' IDENTIFIED BY 'test';\nGRANT ALL ON katib.* TO root@'%';\n"
    )
    program = environment("mysql", conda=["mysql-server=8"]) / "bin/mysqld"
    server = [str(program), "--no-defaults", "--user=root", f"--datadir={folder}/data"]
    run(*server, "--initialize-insecure")
    flags = [f"--bind-address={API_ADDRESS}", f"--socket={folder}/socket", "--mysqlx=OFF", "--skip-name-resolve"]
    cluster.spawn("mysql", [*server, *flags, f"--init-file={folder}/init.sql"])
