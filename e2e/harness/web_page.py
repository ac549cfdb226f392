"""`kubectl train ui` as a process, and a real Chromium to look at it with."""

import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from playwright.sync_api import Browser, Page, expect, sync_playwright

from .manifests import operator_binary

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
WIDE, NARROW = {"width": 1280, "height": 900}, {"width": 380, "height": 800}


class PageServer:
    def __init__(self, kubeconfig: Path, *flags: str, env: Mapping[str, str] | None = None) -> None:
        """With `env` it opens a browser, as by default."""
        command = [
            str(operator_binary()),
            "ui",
            f"--kubeconfig={kubeconfig}",
            *flags,
            *([] if env else ["--no-browser"]),
        ]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env={**os.environ, **(env or {})}
        )
        assert self.process.stdout
        self.link: str = self.process.stdout.readline().strip()
        assert self.link, "it printed no address"
        self.origin, self.token = self.link.split("/#token=")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()

    def address(self, view: str) -> str:
        return f"{self.origin}{view}#token={self.token}"


@contextmanager
def launched(program: str) -> Iterator[Browser]:
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=QUIET) as browser:
        yield browser


@contextmanager
def window(browser: Browser, **options: Any) -> Iterator[Page]:
    """It fails in the end if a script has thrown, broken the page's policy or asked another host."""
    faults: list[object] = []
    with browser.new_context(**{"viewport": WIDE} | options) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: faults.extend([line.text] * ("Policy" in line.text or "Trusted" in line.text)))
        page.on("request", lambda it: faults.extend([it.url] * (not it.url.startswith("http://127.0.0.1:"))))
        yield page
    assert faults == []


def photograph(page: Page, name: str) -> None:
    """Checks that the view fits a narrow window. With SCREENSHOTS naming a folder, it keeps pictures there."""
    for scheme, size, look in (("dark", WIDE, "dark"), ("light", NARROW, "narrow"), ("light", WIDE, "light")):
        page.emulate_media(color_scheme="dark" if scheme == "dark" else "light")
        page.set_viewport_size({"width": size["width"], "height": size["height"]})
        page.wait_for_timeout(300)
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{look}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], f"{name} is too wide: {look}"
