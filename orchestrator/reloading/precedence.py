"""Whose configuration is the live one when nodes differ: the file that changed last."""

import os
import socket

from sqlalchemy import select

from orchestrator.compiler.catalog import stored_snapshot
from orchestrator.config.sources import Snapshot, Source
from orchestrator.model.problems import Refusal
from orchestrator.store.nodes import living_nodes
from orchestrator.store.records import live_record
from orchestrator.store.tables import revisions
from orchestrator.store.transaction import Transaction


def should_apply_at_start(tx: Transaction, own: Snapshot, node: str) -> bool:
    """A node that starts with a superseded file rolls nothing back, and one that is started wrongly is refused."""
    live = live_record(tx)
    if live is None:
        return True
    others = [each for each in living_nodes(tx) if each.id != node]
    if own.fingerprint == live.fingerprint:
        return should_take_own_paths(tx, own, node)
    known = stored_snapshot(tx, live.id)
    if others:
        _check_likeness(known, own, others[0].id)
    _check_nothing_is_unset(known, own)
    if (live.host, live.root) == (socket.gethostname(), own.root):
        return True  # It is the very file that the live revision came from, so it has changed since.
    was_live = tx.first(select(revisions.c.id).where(revisions.c.fingerprint == own.fingerprint).limit(1))
    # The same files with other values of their variables are a change too, whose time no file shows.
    return not was_live and (own.changed_at() >= live.changed_at or own.files_alone == known.files_alone)


def should_apply_edit(tx: Transaction, own: Snapshot, node: str) -> bool:
    """An edit that is rolled out to every node makes one revision."""
    live = live_record(tx)
    return live is None or own.fingerprint != live.fingerprint or should_take_own_paths(tx, own, node)


def should_take_own_paths(tx: Transaction, own: Snapshot, node: str) -> bool:
    """The same files in another folder are another release, which goes live once every node has been moved to it."""
    live, others = live_record(tx), [each for each in living_nodes(tx) if each.id != node]
    if live is None or live.fingerprint != own.fingerprint:
        return False
    return all(each.report.digest == own.digest and each.started_at >= live.loaded_at for each in others)


def check_environment(tx: Transaction, own: Snapshot) -> None:
    """A shell rarely has the daemon's environment, and a variable that it lacks would fall back on its default."""
    if (live := live_record(tx)) is None:
        return
    known = stored_snapshot(tx, live.id)
    differing = _differences(known, own) + [
        f"{name}, which is new and is not set here"
        for (source, name), answer in own.answers.items()
        if source is Source.ENVIRONMENT and isinstance(answer, str) and (source, name) not in known.answers
    ]
    if differing:
        raise Refusal(
            f"nothing was applied: this environment may differ from the daemon's in {', and '.join(differing)}; "
            "give it the daemon's values, or add --replace to make these the live ones"
        )


def _differences(live: Snapshot, own: Snapshot) -> list[str]:
    return [
        f"the value of {name}" if source is Source.ENVIRONMENT else "the host's time zone"
        for (source, name), answer in own.answers.items()
        if source in (Source.ENVIRONMENT, Source.HOST_ZONE) and live.answers.get((source, name), answer) != answer
    ]


def _check_nothing_is_unset(live: Snapshot, own: Snapshot) -> None:
    """Refuses a node that lacks a variable, as when a supervisor's daemon is started again from a shell."""
    unset = [
        name
        for (source, name), answer in own.answers.items()
        if source is Source.ENVIRONMENT
        and isinstance(answer, str)
        and isinstance(live.answers.get((source, name)), bytes)
    ]
    if unset:
        raise Refusal(
            f"the live revision took {', '.join(unset)} from its environment, and this one would use the default; "
            "give this node the same environment, or add --replace to make the default the live value"
        )


def _check_likeness(live: Snapshot, own: Snapshot, other: str) -> None:
    differing = _differences(live, own)
    # Two files in one folder share the default store, which the second one's user rarely means.
    if live.root != own.root and os.path.dirname(live.root) == os.path.dirname(own.root):
        differing.insert(0, f"its file, which is not {live.root}")
    if differing:
        raise Refusal(
            f"node {other} uses this store, and this one differs from it in {', and '.join(differing)}; "
            "start it alike, give it another --db, or add --replace to make its configuration the live one"
        )
