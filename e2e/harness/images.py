"""Builds container images without a container engine."""

import hashlib
import io
import json
import platform
import re
import shutil
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from .jobs import Object
from .shell import run

_OCI = "application/vnd.oci.image"


@dataclass(frozen=True)
class Image:
    """One layer. Paths are absolute; a file is copied from this machine, or given as its content."""

    files: Mapping[str, Path | bytes]
    links: Mapping[str, str] = field(default_factory=dict)
    entrypoint: Sequence[str] = ()
    user: str = ""

    def plus(self, files: Mapping[str, Path | bytes]) -> "Image":
        return replace(self, files={**self.files, **files})

    def write(self, archive: Path, *names: str) -> None:
        """Writes an OCI archive that `docker load` reads too. The same input gives the same bytes."""
        blobs: dict[str, bytes] = {}

        def store(media_type: str, content: bytes) -> Object:
            digest = hashlib.sha256(content).hexdigest()
            blobs[f"blobs/sha256/{digest}"] = content
            return {"mediaType": f"{_OCI}.{media_type}", "digest": f"sha256:{digest}", "size": len(content)}

        layer = store("layer.v1.tar", self._layer())
        config = store("config.v1+json", _json(self._config(layer["digest"])))
        body = {"schemaVersion": 2, "mediaType": f"{_OCI}.manifest.v1+json", "config": config, "layers": [layer]}
        manifest = store("manifest.v1+json", _json(body))
        layer_path, config_path, _ = blobs
        listings = {
            "oci-layout": {"imageLayoutVersion": "1.0.0"},
            "index.json": {"schemaVersion": 2, "manifests": [{**manifest, "annotations": _naming(n)} for n in names]},
            "manifest.json": [{"Config": config_path, "RepoTags": names, "Layers": [layer_path]}],
        }
        with tarfile.open(archive, "w") as tar:
            for name, content in {**blobs, **{name: _json(listing) for name, listing in listings.items()}}.items():
                _add(tar, name, content=content, mode=0o644)

    def _config(self, layer_digest: str) -> Object:
        return {
            "os": "linux",
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "config": {"Entrypoint": self.entrypoint, "User": self.user, "Env": ["PATH=/usr/local/bin:/usr/bin:/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [layer_digest]},
        }

    def _layer(self) -> bytes:
        layer = io.BytesIO()
        folders = {str(folder) for name in (*self.files, *self.links) for folder in Path(name).parents} - {"/"}
        with tarfile.open(fileobj=layer, mode="w") as tar:
            for folder in sorted(folders):
                _add(tar, folder, kind=tarfile.DIRTYPE, mode=0o1777 if folder == "/tmp" else 0o755)
            for name, source in sorted(self.files.items()):
                _add(tar, name, content=source if isinstance(source, bytes) else source.read_bytes())
            for name, target in sorted(self.links.items()):
                _add(tar, name, kind=tarfile.SYMTYPE, target=target)
        return layer.getvalue()


def _json(value: object) -> bytes:
    return json.dumps(value).encode()


def _add(
    tar: tarfile.TarFile,
    name: str,
    *,
    content: bytes = b"",
    kind: bytes = tarfile.REGTYPE,
    mode: int = 0o755,
    target: str = "",
) -> None:
    entry = tarfile.TarInfo(name.lstrip("/"))
    entry.size, entry.type, entry.mode, entry.linkname = len(content), kind, mode, target
    tar.addfile(entry, io.BytesIO(content))


def _naming(name: str) -> dict[str, str]:
    """containerd wants the name in full, as the kubelet will ask for it."""
    if "/" not in name:
        name = f"library/{name}"
    if not re.match(r"(localhost|[^/]*[.:][^/]*)/", name):
        name = f"docker.io/{name}"
    if ":" not in name.rpartition("/")[2]:
        name += ":latest"
    return {"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name.rpartition(":")[2]}


def libraries(program: Path) -> dict[str, Path]:
    """The shared libraries that a program is linked to, by path. A static program has none."""
    return {name: Path(name) for name in re.findall(r"(/\S+) \(0x", run("ldd", program, check=False).stdout)}


def system_program(name: str) -> Path:
    if found := shutil.which(name):
        return Path(found)
    raise FileNotFoundError(f"{name} is not on PATH")


def operator(binary: Path) -> Image:
    """What the Dockerfile makes. A dynamically linked binary, such as a debug build, brings its libraries."""
    return Image({"/manager": binary, **libraries(binary)}, entrypoint=["/manager"], user="65532:65532")


def busybox() -> Image:
    program = system_program("busybox")
    applets = set(run(program, "--list").stdout.split()) - {"busybox"}
    files: dict[str, Path | bytes] = {
        "/bin/busybox": program,
        "/etc/passwd": b"root:x:0:0:root:/tmp:/bin/sh\n",
        "/tmp/.keep": b"",
    }
    links = {f"/bin/{applet}": "busybox" for applet in applets}
    return Image({**files, **libraries(program)}, links={**links, "/usr/bin/env": "/bin/busybox"})


def pause() -> Image:
    return replace(busybox(), entrypoint=["/bin/sh", "-c", "trap exit TERM; sleep 2147483647 & wait"])
