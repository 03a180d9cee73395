"""Everything that a configuration reads from outside, recorded so that it can be stored and read again."""

import glob
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from orchestrator.config.places import state_folder
from orchestrator.config.plugins import plugin_preset
from orchestrator.model.problems import Refusal

FILE_LIMIT = 32 * 1024 * 1024
_TOTAL_LIMIT, _MOST_FILES = 256 * 1024 * 1024, 100_000


class Source(StrEnum):
    FILE = "file"
    PATTERN = "pattern"
    ENVIRONMENT = "environment"
    HOST_ZONE = "host_zone"
    STATE_FOLDER = "state_folder"
    PLUGIN_ACTION = "plugin_action"
    PLUGIN_PRESET = "plugin_preset"


_OF_HOST = (Source.ENVIRONMENT, Source.HOST_ZONE)

Question = tuple[Source, str]
Answer = bytes | str
"""The content, or a sentence that says why there is none."""


@dataclass(frozen=True)
class Snapshot:
    root: str
    answers: Mapping[Question, Answer]

    @cached_property
    def digest(self) -> str:
        digests = sorted((question, _digest(answer)) for question, answer in self.answers.items())
        return hashlib.sha256(repr((self.root, digests)).encode()).hexdigest()

    @cached_property
    def fingerprint(self) -> str:
        """A digest that is equal for copies of one configuration, wherever they lie."""
        values = [(name, answer) for (source, name), answer in self.answers.items() if source in _OF_HOST]
        return hashlib.sha256(repr((self.files_alone, sorted(values))).encode()).hexdigest()

    @cached_property
    def files_alone(self) -> list[tuple[str, bytes]]:
        folder = os.path.dirname(self.root)
        return sorted(
            ("" if name == self.root else os.path.relpath(name, folder), _digest(answer))
            for (source, name), answer in self.answers.items()
            if source is Source.FILE and isinstance(answer, bytes)
        )

    def changed_at(self) -> int:
        """When the newest of its files was modified, in nanoseconds."""
        times = [0]
        for source, name in self.answers:
            with suppress(OSError):
                times += [os.stat(name).st_mtime_ns] if source is Source.FILE else []
        return max(times)

    def reread(self) -> "Snapshot":
        """What plugins gave is not read again, since a process loads its plugins only once."""
        kept = {question: answer for question, answer in self.answers.items() if question[0] is Source.PLUGIN_PRESET}
        return Snapshot(self.root, {each: kept[each] if each in kept else _look(*each) for each in self.answers})

    def folders(self) -> set[str]:
        """Where a change to any of the files would show: beside each name, and beside what it links to."""
        names = [name for source, name in self.answers if source in (Source.FILE, Source.PATTERN)]
        return {os.path.realpath(os.path.dirname(each)) for name in names for each in (name, os.path.realpath(name))}


class Sources:
    """Reads from the machine or, given a snapshot, from that alone."""

    def __init__(
        self,
        root: str,
        recorded: Snapshot | None = None,
        *,
        refetch: bool = False,
        on_read: Callable[[Question], None] | None = None,
    ) -> None:
        self.root = root
        self._on_read = on_read
        self._refetch = refetch
        self._recorded = recorded
        self._answers: dict[Question, Answer] = {}
        self._size = 0
        self._digests: dict[Question, bytes] = {}
        self._listeners: list[set[Question]] = []

    def file(self, path: str) -> bytes:
        is_new = (Source.FILE, path) not in self._answers
        if is_new and (self._size > _TOTAL_LIMIT or len(self._answers) > _MOST_FILES):
            limits = f"{_MOST_FILES:,} files or {_TOTAL_LIMIT >> 20} MiB"
            raise Refusal(f"{os.path.normpath(path)} is not read: the configuration has passed {limits}")
        answer = self._ask(Source.FILE, path)
        self._size += len(answer) if is_new else 0
        if isinstance(answer, str):
            raise Refusal(f"cannot read {os.path.normpath(path)}: {answer}")
        return answer

    def matches(self, pattern: str) -> list[str]:
        answer = self._ask(Source.PATTERN, pattern)
        return [os.fsdecode(path) for path in answer.split(b"\0") if path] if isinstance(answer, bytes) else []

    def environment(self, name: str) -> str | None:
        answer = self._ask(Source.ENVIRONMENT, name)
        return os.fsdecode(answer) if isinstance(answer, bytes) else None

    def host_zone(self) -> str | None:
        answer = self._ask(Source.HOST_ZONE, "")
        return answer.decode() if isinstance(answer, bytes) else None

    def state_folder(self) -> str:
        return os.fsdecode(self._ask(Source.STATE_FOLDER, self.root))

    def plugin_preset(self, file_name: str) -> Answer:
        """It is stored like a file, so a node without the plugin can still compile the revision."""
        return self._ask(Source.PLUGIN_PRESET, file_name)

    def note_plugin_action(self, tag: str) -> None:
        self._ask(Source.PLUGIN_ACTION, tag)

    def had_plugin_action(self, tag: str) -> bool:
        """Whether this is a stored revision, and a plugin gave it that element on the host that first read it."""
        return bool(self._recorded) and isinstance(self._ask(Source.PLUGIN_ACTION, tag), bytes)

    def should_fetch(self, copy: str) -> bool:
        """Whether a file that is kept as the copy of a URL has to be fetched before it is read."""
        is_new = not self._recorded and (Source.FILE, copy) not in self._answers
        return is_new and (self._refetch or not os.path.exists(copy))

    def digest_of(self, question: Question) -> bytes:
        answer = self._ask(*question)
        if question not in self._digests:
            self._digests[question] = _digest(answer)
        return self._digests[question]

    @contextmanager
    def listening(self) -> Iterator[set[Question]]:
        """Yields the set of what is asked meanwhile."""
        self._listeners.append(set())
        try:
            yield self._listeners[-1]
        finally:
            self._listeners.pop()

    def snapshot(self) -> Snapshot:
        return self._recorded or Snapshot(self.root, dict(self._answers))

    def _ask(self, source: Source, name: str) -> Answer:
        question = (source, name)
        if self._listeners:
            self._listeners[-1].add(question)
        if question not in self._answers:
            recorded = self._recorded
            if self._on_read:
                self._on_read(question)
            self._answers[question] = recorded.answers.get(question, "not stored") if recorded else _look(source, name)
        return self._answers[question]


def beside(holder: str, path: str) -> str:
    """Links and `..` are left for the system to follow at each reading, so that a swapped link is noticed."""
    return os.path.join(os.path.dirname(holder), path.replace("\\", "/"))


def _digest(answer: Answer) -> bytes:
    return hashlib.sha256(answer).digest() if isinstance(answer, bytes) else b""


def _look(source: Source, name: str) -> Answer:
    match source:
        case Source.FILE:
            return _read_file(name)
        case Source.PATTERN:
            return b"\0".join(os.fsencode(path) for path in sorted(glob.glob(name, recursive=True)))
        case Source.ENVIRONMENT:
            return os.environb.get(os.fsencode(name), "not set")
        case Source.HOST_ZONE:
            return _host_zone()
        case Source.STATE_FOLDER:
            return os.fsencode(state_folder(name))
        case Source.PLUGIN_ACTION:
            return b"installed"
        case Source.PLUGIN_PRESET:
            return plugin_preset(name)


def _read_file(path: str) -> Answer:
    try:
        if os.stat(path).st_size > FILE_LIMIT:
            return f"it is larger than {FILE_LIMIT >> 20} MiB"
        if not os.path.isfile(path):
            return "it is not a file"
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        return (error.strerror or "unreadable").lower()


def _host_zone() -> Answer:
    from tzlocal import get_localzone_name

    try:
        return (get_localzone_name() or "UTC").encode()
    except (LookupError, ValueError):
        return "unknown"
