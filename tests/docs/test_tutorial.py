"""Follows docs/tutorial.md block by block, from where the installation ends."""

import os
import re
import shlex
import subprocess
import sys
import urllib.parse
import urllib.request
from contextlib import chdir
from pathlib import Path

from click.testing import CliRunner

from orchestrator.cli import main
from tests.support.site import REPOSITORY
from tests.support.waiting import free_port, until

PAGE = (REPOSITORY / "docs" / "tutorial.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```$", PAGE.partition("## Run a timer")[2], re.MULTILINE | re.DOTALL)
CONFIG = Path("config/orchestration.xml")
LOG = Path("daemon.log")
PASSWORD = "the reader's password"


def shape(text):
    """Without what differs for each reader: run numbers, instants, durations and the columns' widths."""
    text = re.sub(r"\d{4}-\d\d-\d\d( [\d:]{8} \S+)?", "DATE", text)
    text = re.sub(r"\b\d+(\.\d+)? s\b", "TOOK", text)
    return [" ".join(re.sub(r"^\d+ ", "N ", line).split()) for line in text.splitlines()]


class Reader:
    """Has a method for each kind of block. Commands other than `serve` run in this process, to save their start-up."""

    def __init__(self):
        self.address = f"127.0.0.1:{free_port()}"
        self.daemon = None
        self.last_command = None
        self.output = ""
        self.run_number = None

    def sh(self, block):
        for line in block.splitlines():
            program, *arguments = shlex.split(line.replace("127.0.0.1:8080", self.address), comments=True)
            if program != "orchestrator":
                subprocess.run(["sh", "-c", line], check=True)
            elif arguments[0] == "serve":
                self._serve(arguments)
            else:
                if arguments[0] in ("show", "retry"):
                    arguments[1] = self.run_number
                self.last_command = arguments, int(line.endswith("# exits with 1"))
                self.output = self.run(*self.last_command)

    def text(self, block):
        """A reader is slower than the daemon, so the last command is repeated until it prints this."""

        def is_printed():
            if set(shape(block)) <= set(shape(self.output)):
                return True
            self.output = self.run(*self.last_command)
            return False

        until(is_printed, pause=0.1)
        if self.last_command[0] == ["runs", "COUNT"]:
            (self.run_number,) = re.findall(r"^\d+", self.output, re.MULTILINE)

    def diff(self, block):
        old, new = (line[1:] for line in block.splitlines())
        self._edit(old, new)

    def xml(self, block):
        self._edit("</BatchOrchestration>", f"{block}</BatchOrchestration>")

    def run(self, arguments, exit_code=0):
        if arguments[:2] == ["user", "add"]:
            arguments = [*arguments, "--password-stdin"]
        result = CliRunner().invoke(main, arguments, input=PASSWORD, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    def _serve(self, arguments):
        with LOG.open("w") as log:
            environment = os.environ | {"PYTHONPATH": str(REPOSITORY)}
            self.daemon = subprocess.Popen(
                [sys.executable, "-m", "orchestrator", *arguments], stderr=log, env=environment
            )
        until(lambda: "node.ready" in LOG.read_text() or self.daemon.poll() is not None, seconds=60)
        assert self.daemon.poll() is None, LOG.read_text()

    def _edit(self, old, new):
        def reloads():
            return len(re.findall(r"config\.(loaded|refused)", LOG.read_text()))

        text, before = CONFIG.read_text(), reloads()
        assert text.count(old) == 1
        (draft := Path("draft.xml")).write_text(text.replace(old, new))
        draft.replace(CONFIG)
        until(lambda: reloads() > before)


def signed_in(address):
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())

    def page(path, form=None):
        with browser.open(f"http://{address}{path}", form, timeout=30) as answer:
            return answer.read().decode()

    page("/sign-in", urllib.parse.urlencode({"name": "ops", "password": PASSWORD}).encode())
    return page


def test_the_tutorials_commands_print_what_it_shows(tmp_path):
    reader = Reader()
    with chdir(tmp_path):
        try:
            for kind, block in BLOCKS:
                getattr(reader, kind)(block)
            page = signed_in(reader.address)
            assert all(f">{section}</a>" in page("/") for section in re.findall(r"\*\*(\w+)\*\*", PAGE))
            assert "the file came late" in page("/audit")
            assert all(event in LOG.read_text() for event in re.findall(r"`((?:node|config|timer)\.\w+)`", PAGE))
            reader.daemon.terminate()
            assert reader.daemon.wait(30) == 0
        finally:
            if reader.daemon:
                reader.daemon.kill()
                reader.daemon.wait()
