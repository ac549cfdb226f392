"""Runs real frameworks, and the jobs in examples/, on nodes that cannot pull an image.

A framework is installed on this machine and mounted into pods whose image holds only a shell and the C library.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakSet

from . import images
from .api import path
from .cluster import Cluster
from .jobs import BUSYBOX, LABEL, Object, pod_specs
from .manifests import operator_binary, parse
from .namespace import Namespace
from .pins import pinned_environment
from .shell import ROOT, run
from .tools import cached

RUNTIME = "e2e.test/runtime:1"
_C_LIBRARY = ("libdl.so.2", "libm.so.6", "libpthread.so.0", "libresolv.so.2", "librt.so.1", "libutil.so.1")
_WHEEL_LIBRARIES = ("libstdcxx", "libgomp")
_have_runtime: WeakSet[Cluster] = WeakSet()


@dataclass(frozen=True)
class Framework:
    name: str
    conda: Sequence[str] = ()
    pip: Sequence[str] = ()

    def install(self) -> Path:
        return pinned_environment(self.name, conda=self.conda, pip=self.pip)

    def provide(self, cluster: Cluster, job: Object) -> Object:
        """Changes a job so that its containers have this framework, and its pods use every node."""
        load_runtime(cluster)
        spread = {
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": "Honor",
            "labelSelector": {"matchLabels": {f"{LABEL}job-name": job["metadata"]["name"]}},
        }
        for pod in pod_specs(job).values():
            pod["topologySpreadConstraints"] = [spread]
            self.mount(pod)
            for container in pod["containers"]:
                container["image"] = RUNTIME
        return job

    def mount(self, pod: Object) -> None:
        """Gives the containers of a pod's spec what an image with this framework would have."""
        prefix = self.install()
        env = {"PATH": f"{prefix}/bin:/bin", "LD_LIBRARY_PATH": f"{prefix}/lib", "OMP_NUM_THREADS": "1"}
        _mount(pod, "framework", prefix, env)


def _mount(pod: Object, name: str, folder: Path, env: dict[str, str]) -> None:
    pod.setdefault("volumes", []).append({"name": name, "hostPath": {"path": str(folder)}})
    for container in pod["containers"]:
        container.setdefault("env", []).extend({"name": key, "value": value} for key, value in env.items())
        container.setdefault("volumeMounts", []).append({"name": name, "mountPath": str(folder)})


PYTORCH = Framework("pytorch", conda=["pytorch-cpu=2.14", "numpy"])
TRANSFORMERS = Framework("transformers", conda=["python=3.13", *PYTORCH.conda], pip=["transformers==5.*", "accelerate"])
LIGHTNING = Framework("lightning", conda=TRANSFORMERS.conda, pip=["pytorch-lightning==2.6.*", "hydra-core==1.3.*"])
TRL = Framework("trl", conda=TRANSFORMERS.conda, pip=[*TRANSFORMERS.pip, "trl", "peft"])
DEEPSPEED = Framework("deepspeed", conda=TRANSFORMERS.conda, pip=["deepspeed==0.20.*"])
# This TensorFlow cannot be imported with NumPy 2.6.
TENSORFLOW = Framework("tensorflow", conda=_WHEEL_LIBRARIES, pip=["tensorflow-cpu==2.22.*", "numpy<2.6"])
XGBOOST = Framework("xgboost", conda=_WHEEL_LIBRARIES, pip=["xgboost-cpu==3.2.*"])
JAX = Framework("jax", conda=_WHEEL_LIBRARIES, pip=["jax==0.10.*"])
PADDLE = Framework("paddle", conda=_WHEEL_LIBRARIES, pip=["paddlepaddle==3.3.*", "setuptools"])
OPEN_MPI_4 = Framework("openmpi-4", conda=["python=3.12", "openmpi=4.1.*=h*", "mpi4py"])
OPEN_MPI_5 = Framework("openmpi-5", conda=["python=3.12", "openmpi=5.0.*=h*", "mpi4py"])
MPICH = Framework("mpich", conda=["python=3.12", "mpich=4.*=h*", "mpi4py"])
INTEL_MPI = Framework("intel-mpi", conda=["python=3.12", "impi_rt", "mpi4py"])


def runtime() -> images.Image:
    bash = images.system_program("bash")
    # A supervisor from a debug build needs its libraries in the image that it runs in.
    linked = images.libraries(bash) | images.libraries(operator_binary())
    folder = next(library.parent for library in linked.values() if library.name == "libc.so.6")
    return images.busybox().plus({"/bin/bash": bash, **linked, **{f"{folder}/{n}": folder / n for n in _C_LIBRARY}})


def load_runtime(cluster: Cluster) -> None:
    if cluster not in _have_runtime:
        cluster.load(runtime(), RUNTIME)
        _have_runtime.add(cluster)


def example(namespace: Namespace, name: str, framework: Framework) -> Object:
    """The job in `examples/<name>.yaml`, ready to submit, with its code and its volume claims in place."""
    cluster, file = namespace.cluster, ROOT / "examples" / f"{name}.yaml"
    assert isinstance(cluster, Cluster)
    code = {script.name: script.read_text() for script in file.parent.glob("*.py")}
    namespace.create("configmaps", {"metadata": {"name": f"{file.parent.name}-code"}, "data": code})
    # JSON has no anchors, so replica types that share a template get a copy each.
    *claims, job = json.loads(json.dumps(parse(file.read_text())))
    for claim in claims:
        add_volume_for(namespace, claim)
        namespace.create("persistentvolumeclaims", claim)
    return framework.provide(cluster, job)


def with_code(namespace: Namespace, job: Object, **files: str) -> Object:
    """Gives a job's pods these files in their working folder. A name without a dot is that of a Python module."""
    code = {name if "." in name else f"{name}.py": text for name, text in files.items()}
    name = f"{job['metadata']['name']}-code"
    namespace.create("configmaps", {"metadata": {"name": name}, "data": code})
    for pod in pod_specs(job).values():
        pod.setdefault("volumes", []).append({"name": "code", "configMap": {"name": name}})
        pod["containers"][0]["workingDir"] = "/code"
        pod["containers"][0].setdefault("volumeMounts", []).append({"name": "code", "mountPath": "/code"})
    return job


def manuals_example(page: str) -> Object:
    """The first piece of YAML on a page of the manual."""
    (example,) = parse(re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[0])
    return example


def manuals_job(namespace: Namespace, page: str) -> Object:
    """The first job on a page of the manual, with examples/pytorch/train.py as its program."""
    assert isinstance(namespace.cluster, Cluster)
    job = manuals_example(page)
    volumes = [volume for pod in pod_specs(job).values() for volume in pod.get("volumes", [])]
    for name in {it["persistentVolumeClaim"]["claimName"] for it in volumes if "persistentVolumeClaim" in it}:
        add_claim(namespace, name)
    job = with_code(namespace, job, train=(ROOT / "examples/pytorch/train.py").read_text())
    return PYTORCH.provide(namespace.cluster, job)


def mount_model(pod: Object) -> None:
    """Gives a pod's spec the model of examples/transformers, which it could not download."""
    model = "distilbert/distilgpt2"

    def download(folder: Path) -> None:
        files = ["--include=*.json", "--include=merges.txt", "--include=model.safetensors"]
        run(TRANSFORMERS.install() / "bin/hf", "download", model, *files, f"--cache-dir={folder}")

    hub = cached("models", [model], download)
    _mount(pod, "hub", hub, {"HF_HUB_CACHE": str(hub), "HF_HUB_OFFLINE": "1"})


def fine_tuning_job(namespace: Namespace, steps: int) -> Object:
    """examples/transformers/fine-tune.yaml, with its model downloaded beforehand."""
    job = example(namespace, "transformers/fine-tune", TRANSFORMERS)
    for pod in pod_specs(job).values():
        main = pod["containers"][0]
        main["command"][-1] = main["command"][-1].replace("--steps=1000", f"--steps={steps}")
        mount_model(pod)
    return job


def start_late(job: Object, replica_type: str, seconds: int) -> Object:
    """As if these pods had a large image to pull."""
    late = {"name": "late", "image": BUSYBOX, "command": ["sleep", str(seconds)]}
    pod_specs(job)[replica_type]["initContainers"] = [late]
    return job


def add_volume_for(namespace: Namespace, claim: Object) -> None:
    """Nodes share this machine's disk, so a folder on it serves as shared storage."""
    name = claim["metadata"]["name"]
    volume = {
        "accessModes": claim["spec"]["accessModes"],
        "capacity": claim["spec"]["resources"]["requests"],
        "claimRef": {"namespace": namespace.name, "name": name},
        "hostPath": {"path": str(claimed_folder(namespace, name)), "type": "DirectoryOrCreate"},
    }
    namespace.api.create(path("persistentvolumes"), {"metadata": {"name": f"{namespace.name}-{name}"}, "spec": volume})


def add_claim(namespace: Namespace, name: str = "models") -> Path:
    """Returns its folder."""
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    add_volume_for(namespace, claim := {"metadata": {"name": name}, "spec": spec})
    namespace.create("persistentvolumeclaims", claim)
    claimed_folder(namespace, name).mkdir(parents=True, exist_ok=True)
    return claimed_folder(namespace, name)


def claimed_folder(namespace: Namespace, claim: str) -> Path:
    return namespace.cluster.folder / "volumes" / namespace.name / claim
