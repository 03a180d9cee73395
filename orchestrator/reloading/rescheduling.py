"""Changes a schedule in the configuration file itself, as an ordinary revision."""

import glob
import hashlib
import os
import shutil
import socket
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import unified_diff
from pathlib import Path

from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.compiler import compile_edited
from orchestrator.compiler.revision import Revision
from orchestrator.config.sources import Snapshot, Source
from orchestrator.model.message_text import text_of
from orchestrator.model.problems import Refusal
from orchestrator.reloading.applying import apply_revision
from orchestrator.reloading.operations import plan
from orchestrator.reloading.plan import USUAL_PERIOD, Change
from orchestrator.reloading.schedule_edits import ScheduleSetting, ScheduleText
from orchestrator.store.audit import Actor, record
from orchestrator.store.database import Store
from orchestrator.store.nodes import living_nodes


@dataclass(frozen=True)
class WrittenSchedule:
    identifier: str
    file: str
    file_digest: str
    """Given back with a change, it has that refused if the file has changed meanwhile."""
    settings: list[ScheduleSetting]


@dataclass(frozen=True)
class Rescheduled:
    changes: list[Change]
    """What `plan` shows for it."""
    difference: str
    """The change to the file, as a unified diff."""
    revision: int | None = None
    """It is given once the change is saved."""
    warning: str | None = None


@dataclass(frozen=True)
class Proposal:
    identifier: str
    preview: Rescheduled
    obstacle: str | None
    """Why it cannot be saved from here."""
    file: str
    old: bytes
    new: bytes
    base: Snapshot
    revision: Revision
    detail: str


def written_schedule(store: Store, catalog: Catalog, identifier: str) -> WrittenSchedule:
    with store.read() as tx:
        live = catalog.live(tx)
    compiled = live.find(identifier)
    text = ScheduleText(live, compiled)
    return WrittenSchedule(compiled.identifier, os.path.normpath(text.file), _digest(text.content), text.settings())


def propose(
    store: Store, catalog: Catalog, own: Snapshot, identifier: str, settings: Mapping[str, str], seen: str | None = None
) -> Proposal:
    """Changes nothing. `own` is what this host's files hold now, and `seen` is an earlier `file_digest`."""
    with store.read() as tx:
        live, nodes = catalog.live(tx), living_nodes(tx)
    compiled = live.find(identifier)
    text, base, obstacle = ScheduleText(live, compiled), live.snapshot, None
    file, new = text.file, text.changed(settings)
    if own.files_alone != base.files_alone:
        obstacle = f"{own.root} or a file that it names has changed, and is not the live revision"
    elif own.digest in {node.report.digest for node in nodes} and own.fingerprint == base.fingerprint:
        # A node may have its own copy of the same files, in another folder.
        base, file = own, _counterpart(file, base, own)
    elif os.path.realpath(own.root) != os.path.realpath(base.root):
        obstacle = f"the live revision is from {base.root}, and {own.root} is only a copy of it"
    if seen and seen != _digest(text.content):
        obstacle = f"{os.path.normpath(file)} has changed meanwhile"
    compilation = compile_edited(Snapshot(base.root, {**base.answers, (Source.FILE, file): new}))
    if (revision := compilation.revision) is None:
        way_out = (
            "The schedule was not changed. Its other settings stay, unless you give them an empty value. "
            "To drop those of a named <Schedule>, empty the setting `schedule`."
        )
        raise Refusal(f"{compilation.error_text}\n{way_out}")
    preview = Rescheduled(plan(store, catalog, revision, USUAL_PERIOD), _difference(file, text.content, new))
    was = {each.name: each.written for each in text.settings()}
    edits = ((name, was[name], value.strip()) for name, value in settings.items() if was[name] != value.strip())
    detail = "; ".join(f"{name}: {old or '(none)'} -> {value or '(none)'}" for name, old, value in edits)
    obstacle = obstacle or _why_not_writable(file)
    return Proposal(compiled.identifier, preview, obstacle, file, text.content, new, base, revision, detail)


def save(store: Store, catalog: Catalog, actor: Actor, proposal: Proposal) -> Rescheduled:
    """The file is written last. Should the commit then fail, a node takes the edit as it takes any other."""
    if proposal.new == proposal.old:
        raise Refusal("the file already says that; nothing was changed")
    with catalog.writing(store) as (tx, live):
        if proposal.obstacle or live.snapshot.fingerprint != proposal.base.fingerprint:
            raise _not_saved(proposal, proposal.obstacle or "the configuration has changed meanwhile")
        apply_revision(tx, catalog, proposal.revision, f"{actor.via}, by {actor.user}")
        subject = f"timer {proposal.identifier}, revision {tx.revision_id}"
        record(tx, actor, "reschedule", subject, proposal.detail)
        others = [
            node.id
            for node in living_nodes(tx)
            if node.report.digest != proposal.base.digest or not node.id.startswith(f"{socket.gethostname()}:")
        ]
        _write(proposal)
    way_out = "if one has its own copy of the file, make the same change there, or its next edit will undo this one"
    warning = f"the nodes {', '.join(others)} follow it; {way_out}" if others else None
    return Rescheduled(proposal.preview.changes, proposal.preview.difference, tx.revision_id, warning)


def _counterpart(file: str, live: Snapshot, own: Snapshot) -> str:
    def relative(name: str, snapshot: Snapshot) -> str:
        return "" if name == snapshot.root else os.path.relpath(name, os.path.dirname(snapshot.root))

    return next(
        name for source, name in own.answers if source is Source.FILE and relative(name, own) == relative(file, live)
    )


def _why_not_writable(file: str) -> str | None:
    real = os.path.realpath(file)
    # A file without any permission to write is meant to stay as it is, even for root.
    if not (os.access(real, os.W_OK) and os.stat(real).st_mode & 0o222):
        return f"{real} cannot be written"
    owner, group = os.stat(real).st_uid, os.stat(real).st_gid
    if os.geteuid() and (owner != os.geteuid() or group not in (os.getegid(), *os.getgroups())):
        return f"{real} belongs to another user or group, which a new file in its place could not keep"
    return None if os.access(os.path.dirname(real), os.W_OK) else f"the folder of {real} cannot be written"


def _write(proposal: Proposal) -> None:
    """A new file takes the place of the old one, so that no crash and no full disk can leave half of it."""
    path = Path(proposal.file).resolve()
    prefix = f".{path.name}.rescheduling-"
    for left_by_a_crash in path.parent.glob(f"{glob.escape(prefix)}*"):
        shutil.rmtree(left_by_a_crash, ignore_errors=True)
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=prefix) as folder:
            with open(new := Path(folder, "new"), "wb") as file:
                file.write(proposal.new)
                file.flush()
                os.fsync(file.fileno())
            os.chown(new, path.stat().st_uid, path.stat().st_gid)
            shutil.copystat(path, new)
            new.touch()
            if path.read_bytes() != proposal.old:
                raise _not_saved(proposal, f"{path} has changed meanwhile")
            new.replace(path)
        descriptor = os.open(path.parent, os.O_RDONLY)
    except OSError as error:
        raise _not_saved(proposal, f"{path} cannot be written: {(error.strerror or 'an error').lower()}") from None
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _not_saved(proposal: Proposal, why: str) -> Refusal:
    return Refusal(f"the schedule was not changed: {why}. This is the change, to copy:\n{proposal.preview.difference}")


def _difference(file: str, old: bytes, new: bytes) -> str:
    was, now = ((text_of(each) or "").splitlines() for each in (old, new))
    name = os.path.normpath(file)
    return "\n".join(unified_diff(was, now, name, name, lineterm=""))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
