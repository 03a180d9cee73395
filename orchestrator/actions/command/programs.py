"""Finds what keeps a program from starting, since the system says "no such file" for most of it."""

import codecs
import os
from collections.abc import Sequence

from orchestrator.model.problems import quoted

_HEAD_BYTES = 512
_SHELLS = ("sh", "ash", "bash", "dash", "ksh", "mksh", "zsh", "csh", "tcsh")
_BYTE_ORDER_MARKS = codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE


class Program:
    """The file that a command's first argument names."""

    def __init__(self, name: str, directory: str, search_path: Sequence[str]) -> None:
        self._name = name
        self._directory = directory
        self._search_path = search_path
        self._path = self._find(name)
        self._head = _head_of(self._path) if self._path else b""
        line = self._head.partition(b"\n")[0] if self._head.startswith(b"#!") else b""
        self._has_crlf = line.endswith(b"\r")
        # The system splits the line into the interpreter and at most one argument.
        self._shebang = [os.fsdecode(each) for each in line[2:].strip().split(None, 1)]

    def launcher(self) -> list[str]:
        """What stands for the first argument. Python reads CRLF as LF, so only the `#!` line is in its way."""
        if self._path and self._has_crlf and self._is_python and os.access(self._path, os.X_OK):
            return [*self._shebang, self._path]
        return [self._name]

    def fault(self) -> str | None:
        """What is wrong with a script that has a `#!` line. The system may start such a one, only to misread it."""
        if not self._path or not self._shebang:
            return None
        interpreter = self._interpreter
        # Others, such as `perl -w`, do start, and cope with the rest.
        is_misread = interpreter == self._shebang[-1] or os.path.basename(interpreter) in _SHELLS
        if self._has_crlf and is_misread and not self._is_python:
            return self._about("has Windows (CRLF) line ends; convert them to LF, as dos2unix does")
        if not self._find(interpreter) and not os.path.exists(os.path.join(self._directory, interpreter)):
            lack = f"needs the interpreter {quoted(interpreter)}, which is not there"
            return self._about(f"{lack}; install it, or correct the #! line")
        return None

    def obstacle(self) -> str | None:
        """Why the system would refuse a file that is there. It may know better, as it does of a foreign format."""
        if not self._path:
            return None
        if os.path.isdir(self._path):
            return self._about("is a folder; name the program in it")
        if self._head.startswith(_BYTE_ORDER_MARKS):
            return self._about("begins with a byte order mark, where #! must be; save it as UTF-8 without a BOM")
        if not os.access(self._path, os.X_OK):
            return self._about(
                "may not be executed; allow that with chmod +x, or put its interpreter in the first <arg>"
            )
        if self._head and not self._shebang and b"\0" not in self._head:
            return self._about("does not begin with a #! line; make one such as #!/bin/sh its first line")
        return None

    @property
    def _interpreter(self) -> str:
        first, last = self._shebang[0], self._shebang[-1]
        is_by_env = os.path.basename(first) == "env" and last[0] != "-" and not any(each in last for each in "= \t")
        return last if is_by_env else first

    @property
    def _is_python(self) -> bool:
        return bool(self._shebang) and os.path.basename(self._interpreter).startswith(("python", "pypy"))

    def _about(self, fault: str) -> str:
        return f"{quoted(self._name)} {fault}"

    def _find(self, name: str) -> str | None:
        """As the system does, it prefers a file that may be executed."""
        if "/" in name:
            return path if os.path.exists(path := os.path.join(self._directory, name)) else None
        paths = [os.path.join(self._directory, folder, name) for folder in self._search_path]
        files = list(filter(os.path.isfile, paths))
        return next((each for each in files if os.access(each, os.X_OK)), files[0] if files else None)


def _head_of(path: str) -> bytes:
    try:
        if not os.path.isfile(path):
            return b""
        with open(path, "rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError:
        return b""
