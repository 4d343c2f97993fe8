"""Headless Chromium, driven through its DevTools protocol on a pair of pipes."""

import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager

from support.needs import missing

PATIENCE_SECONDS = 120
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --remote-debugging-pipe"
)
# Chromium reads commands on descriptor 3 and answers on 4.
LAUNCHER = "import os, sys; os.dup2(0, 3); os.dup2(1, 4); os.dup2(2, 1); os.execv(sys.argv[1], sys.argv[1:])"


class Browser:
    def __init__(self, process):
        self.process, self.unread, self.sent, self.events, self.session = process, b"", 0, [], None
        tab = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **tab, flatten=True)["sessionId"]
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.resize(1100, 900)

    def call(self, method, **params):
        self.sent += 1
        session = {"sessionId": self.session} if self.session else {}
        command = {"id": self.sent, "method": method, "params": params, **session}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != self.sent:
            pass
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], PATIENCE_SECONDS)[0], "Chromium does not answer"
            more = self.process.stdout.read(1 << 20)
            assert more, "Chromium has quit"
            self.unread += more
        text, _, self.unread = self.unread.partition(b"\0")
        self.events.append(json.loads(text))
        return self.events[-1]

    def heard(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def resize(self, width, height):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.heard("Page.loadEventFired") or self.evaluate("location.href + document.readyState") != (
            f"{path.as_uri()}complete"
        ):
            self._receive()

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def box(self, selector):
        """An element's place in the window, once it has been scrolled into view."""
        element = f"document.querySelector({json.dumps(selector)})"
        return self.evaluate(
            f"{element}.scrollIntoView({{block: 'center'}}), {element}.getBoundingClientRect().toJSON()"
        )

    def mouse(self, action, x, y, clicks=1):
        """`action` is Moved, Pressed or Released."""
        button = "none" if action == "Moved" else "left"
        self.call("Input.dispatchMouseEvent", type=f"mouse{action}", x=x, y=y, button=button, clickCount=clicks)

    def click(self, selector, clicks=1):
        box = self.box(selector)
        for action in ("Pressed", "Released"):
            self.mouse(action, box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, clicks)

    @property
    def complaints(self):
        return self.heard("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")

    @property
    def requests(self):
        return [event["request"]["url"] for event in self.heard("Network.requestWillBeSent")]


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        missing("needs chromium on PATH")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [sys.executable, "-c", LAUNCHER, program, *FLAGS.split(), *as_root, f"--user-data-dir={profile}"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, bufsize=0, **pipes) as process:
            try:
                yield Browser(process)
            finally:
                process.terminate()
