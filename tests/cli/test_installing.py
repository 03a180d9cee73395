"""The command reference, and shell completion as docs/installing.md sets it up."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

from orchestrator.cli import main, reference
from tests.support.site import REPOSITORY

PAGE = (REPOSITORY / "docs" / "installing.md").read_text(encoding="utf-8")


def test_the_command_reference_is_up_to_date():
    assert (REPOSITORY / reference.PAGE).read_text(encoding="utf-8") == reference.as_markdown(), "run `make generated`"


def completed(instruction, **environment):
    environment["_ORCHESTRATOR_COMPLETE"] = instruction
    result = CliRunner().invoke(main, env=environment, prog_name="orchestrator", catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
@pytest.mark.parametrize(
    ("typed", "offered"),
    [("backf", "backfill"), ("batch thr", "throttle"), ("serve --dr", "--drain"), ("serve --only f", "flows")],
)
def test_commands_options_and_choices_are_completed_without_a_configuration(monkeypatch, folder, shell, typed, offered):
    monkeypatch.chdir(folder)
    words = typed.split()
    place = words[-1] if shell == "fish" else str(len(words))
    answer = completed(f"{shell}_complete", COMP_WORDS=f"orchestrator {typed}", COMP_CWORD=place)
    assert offered in re.split(r"[,\s]", answer)
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    ("shell", "script", "expected"),
    [
        (
            ["bash", "--norc"],
            "{}; COMP_WORDS=(orchestrator backf); COMP_CWORD=1; _orchestrator_completion orchestrator; echo $COMPREPLY",
            "backfill",
        ),
        (["zsh", "-f"], "autoload compinit; compinit -uD; {}; echo $_comps[orchestrator]", "_orchestrator_completion"),
        (["fish", "--no-config"], "{}; complete --do-complete 'orchestrator backf'", "backfill"),
    ],
    ids=["bash", "zsh", "fish"],
)
def test_the_manuals_line_sets_up_completion_in_the_real_shell(tmp_path, shell, script, expected):
    if not shutil.which(shell[0]):
        pytest.skip(f"{shell[0]} is not installed")
    line = re.search(rf"`([^`]*={shell[0]}_source[^`]*)`", PAGE)[1].replace(r"\|", "|")
    program = tmp_path / "orchestrator"
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m orchestrator "$@"\n')
    program.chmod(0o755)
    places = {"HOME": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": str(REPOSITORY)}
    done = subprocess.run([*shell, "-c", script.format(line)], env=os.environ | places, capture_output=True, text=True)
    assert (done.stdout.split()[:1], done.stderr) == ([expected], "")
