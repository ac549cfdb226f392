"""Which files `submit` sends."""

import subprocess

import pytest

from harness.manifests import parse
from harness.researcher import Researcher, archive_of

SUBMIT = "kubectl train submit --image train:1"


@pytest.fixture
def ada(ns, tmp_path):
    ada = Researcher(ns, tmp_path)
    ada.write({"train.py": "print(1)"})
    return ada


def sent(ada, flags=""):
    """The archive's files and links by name, and what the command said."""
    done = ada.types(f"{SUBMIT} --dry-run -o yaml {flags} train.py")
    assert done.returncode == 0, done.stderr
    files = {it.name: it for it in archive_of(parse(done.stdout)) if not it.isdir()}
    assert files.popitem()[0] == ".training-files"
    return files, done.stderr


@pytest.mark.parametrize("is_repository", [True, False])
def test_the_folder_goes_whole_but_for_what_is_ignored_or_secret(ada, ns, is_repository):
    ignored = {"out/model.bin": "", "pkg/local.log": "", "notes.md": "", "pkg/__pycache__/a.pyc": ""}
    rules = {".gitignore": "\ufeffout/\r\n", "pkg/.gitignore": "*.log\n", ".trainignore": "*.md\n!vocab.key\n"}
    kept = {"pkg/deep/mod é.py": "x = 1", "run.sh": "", "vocab.key": "", ".env.example": ""}
    secret = {".env": "", "pkg/id_rsa": "", ".aws/config": ""}
    ada.write(ignored | rules | kept | secret)
    if is_repository:
        ada.types("git init")
    (ada.folder / "run.sh").chmod(0o755)
    files, said = sent(ada)
    assert "usually hold secrets: .aws/config, .env, pkg/id_rsa" in said
    assert files.keys() == {"train.py", *rules, *kept}
    assert files["run.sh"].mode & 0o777 == 0o755
    assert set(ada.types(f"{SUBMIT} --dry-run train.py").stdout.splitlines()) == files.keys()
    assert not ns.items("pytorchjobs")


def test_a_secret_goes_only_if_its_very_path_is_named_and_that_is_said(ada):
    secrets = [".env", "conf/id_rsa", "conf/hf_token.txt", ".cache/huggingface/token", "clearml.conf", "Key.PEM"]
    ada.write(dict.fromkeys([*secrets, "conf/vocab.key", "credentials/__init__.py"], ""))
    ada.write({".trainignore": "\ufeff!conf/vocab.key\r\n!*\r\n!conf/**\r\n!.e*\r\n!id_rsa\r\n"})
    files, said = sent(ada)
    assert files.keys() == {"train.py", ".trainignore", "conf/vocab.key", "credentials/__init__.py"}
    assert "Sent as .trainignore says, although such files usually hold secrets: conf/vocab.key." in said


def test_what_git_tracks_goes_although_git_would_ignore_it(ada):
    ada.write(dict.fromkeys(["data/loader.py", "data/huge.bin", "data/notes.md", "data/.env", "gone.py"], ""))
    ada.write({".gitignore": "data/\n", ".trainignore": "*.md\n"})
    ada.types("git init; git add --force data/loader.py data/notes.md data/.env gone.py; rm gone.py")
    assert sent(ada)[0].keys() == {"train.py", ".gitignore", ".trainignore", "data/loader.py"}


def test_no_link_dangles_in_the_pod(ada):
    ada.write({"pkg/a.py": "", "out/model.bin": "", ".env": "", ".gitignore": "out/"})
    links = {"near": "pkg/a.py", "pkg/full": ada.folder / "train.py", "data": "/data/set"}
    for name, target in (links | {"broken": "nowhere", "latest": "out/model.bin", "settings": ".env"}).items():
        (ada.folder / name).symlink_to(target)
    files, said = sent(ada, "-v sets:/data")
    assert {name: it.linkname for name, it in files.items() if it.issym()} == links | {"pkg/full": "../train.py"}
    assert "these links are not sent: broken, latest, settings." in said

    (ada.folder / "common").symlink_to("../bin")
    done = ada.types(f"{SUBMIT} --dry-run train.py")
    assert done.returncode == 2 and "the link common leads outside this folder" in done.stderr


def test_a_file_that_grows_spoils_no_other(ada):
    ada.write({"a.log": "step\n" * 1_000_000})
    with subprocess.Popen(["bash", "-c", "while :; do echo step; done >>a.log"], cwd=ada.folder) as writer:
        try:
            assert all(sent(ada)[0].keys() == {"a.log", "train.py"} for _ in range(3))
        finally:
            writer.kill()
