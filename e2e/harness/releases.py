"""Earlier releases of this operator, built from the repository's history."""

import shutil
import tempfile
from pathlib import Path

from .shell import ROOT, run
from .tools import cached

# The first commit that stored what every later release must open: format 1.
FORMAT_1 = "96edc17"
# The first release with supervisors, which stay in running pods through an upgrade.
FORMAT_2 = "19125b4"


def is_in_history(commit: str) -> bool:
    return run("git", "cat-file", "-e", f"{commit}^{{commit}}", cwd=ROOT, check=False).returncode == 0


def release(commit: str) -> Path:
    """A folder with the commit's files, and its binary as `training-operator`."""

    def build(folder: Path) -> None:
        folder.mkdir()
        with tempfile.TemporaryDirectory() as target:
            run("git", "archive", f"--output={target}/source.tar", commit, cwd=ROOT)
            # With the present time on its files, cargo takes no crate of the checkout for this commit's.
            run("tar", "--extract", "--touch", f"--file={target}/source.tar", cwd=folder)
            for compiled in ("deps", "build", ".fingerprint"):
                if (ROOT / "target/debug" / compiled).exists():
                    shutil.copytree(ROOT / "target/debug" / compiled, Path(target, "debug", compiled))
            # With the tests' features, as the checkout's dependencies were compiled.
            build = ["build", "--locked", "--workspace", "--bins", "--test=generated", f"--target-dir={target}"]
            run("cargo", *build, cwd=folder, env={"CARGO_INCREMENTAL": "0"})
            shutil.copy(Path(target, "debug/training-operator"), folder)

    return cached("release", [commit], build)
