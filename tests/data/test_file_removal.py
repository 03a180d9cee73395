"""Deleting and moving the files that an import has loaded, whatever happens between two steps."""

import itertools
import os
import shutil
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from orchestrator.data.storage import host, removal_by_copy
from orchestrator.data.storage.connecting import opened, remove_drafts, storage_errors
from orchestrator.data.storage.removal import Removal
from orchestrator.data.storage.removal_names import names_for
from orchestrator.model.problems import Refusal
from tests.support.storages import Disk, before_step, s3_gateway, sshd

DISKS = ["host", "host without renameat2", "two disks", "sftp", "sftp without posix-rename"]


@pytest.fixture(scope="module")
def gateway():
    with s3_gateway() as started:
        yield started


class Exchange:
    """A storage with the folders `in` and `done`."""

    def __init__(self, storage, files):
        self.storage, self.files, self.put, self.contents = storage, files, storage.put, storage.contents

    def removal(self, target="done", prefix="", run_id=812):
        return Removal(self.files, target and self.storage.folder(target), prefix, run_id)

    def sent(self, name, text):
        self.put(f"in/{name}", text)
        return self.files.entry(name)

    def replace_at_the_claim(self, text):
        """The next removal finds the loaded file, and then takes hold of a newer one."""

        def rename(path, unused):
            del self.files.rename
            with open(path, "w") as file:
                file.write(text)
            self.files.rename(path, unused)

        self.files.rename = rename

    def import_again(self, target):
        """As a later run does, which knows that `loaded` is in its ledger."""
        (removal := self.removal(target, "later/", 813)).recover("*.csv")
        if self.contents().get("in/a.csv") == "loaded":
            assert removal.remove(self.files.entry("a.csv")) is not None

    def rounds(self):
        """The numbers of the steps, each with a fresh file `a.csv` whose name is taken in `done`."""
        for step in itertools.count():
            if isinstance(self.storage, Disk):
                for path in self.storage.root.glob("*/*"):
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
            else:
                for name in self.contents():
                    self.storage.admin.delete_object(Bucket=self.storage.bucket, Key=name)
            self.put("done/a.csv", "earlier")
            yield step, self.sent("a.csv", "loaded")

    def texts(self):
        """In each folder. Nothing may be left hidden."""
        contents = self.contents()
        assert not [name for name in contents if "/." in name]
        return {top: sorted(contents[name] for name in contents if name.startswith(top)) for top in ("in", "done")}


@pytest.fixture(params=[*DISKS, "s3"])
def exchange(request, tmp_path, monkeypatch):
    kind = request.param
    with ExitStack() as stack:
        if kind == "s3":
            storage = request.getfixturevalue("gateway").start_afresh()
        else:
            refused = kind.partition("without ")[2]
            storage = Disk(
                tmp_path / "served", stack.enter_context(sshd(tmp_path, refused)) if "sftp" in kind else None
            )
            storage.root.mkdir()
        if kind == "host without renameat2":
            monkeypatch.setattr(host, "_renameat2", lambda: None)
        if kind == "two disks":
            if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev:
                pytest.skip("there is no second file system")
            (storage.root / "done").symlink_to(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        yield Exchange(storage, stack.enter_context(opened(storage.folder("in"))))


def only(*kinds):
    return pytest.mark.parametrize("exchange", kinds, indirect=True)


either_way = pytest.mark.parametrize("target", [None, "done"], ids=["delete", "move"])


def test_a_file_is_deleted_or_moved_and_replaces_none(exchange):
    assert exchange.removal(None).remove(gone := exchange.sent("a.csv", "deleted")) == ""
    assert (exchange.removal(None).remove(gone), exchange.removal().remove(gone)) == (None, None)
    moved = [
        exchange.removal(prefix="may/").remove(exchange.sent("é [1]/a.csv.gz", text)) for text in ("1", "22", "333")
    ]
    assert moved == ["may/é [1]/a.csv.gz", "may/é [1]/a.812.csv.gz", "may/é [1]/a.812-2.csv.gz"]
    assert exchange.contents() == {f"done/{name}": text for name, text in zip(moved, ("1", "22", "333"), strict=True)}


@pytest.mark.parametrize(
    ("name", "numbered"), [("a", "a.7"), ("v1.0/a", "v1.0/a.7"), ("a.zip", "a.7.zip"), ("a.b.CSV.GZ", "a.b.7.CSV.GZ")]
)
def test_the_run_id_goes_before_the_suffix(name, numbered):
    assert list(names_for(name, 7))[:2] == [name, numbered]


@either_way
def test_a_file_that_is_sent_at_any_step_stays(exchange, target):
    for step, entry in exchange.rounds():
        with before_step(step, lambda: exchange.put("in/a.csv", "not loaded")) as was_sent:
            moved = exchange.removal(target).remove(entry)
        if not was_sent:
            break
        assert exchange.texts() == {"in": ["not loaded"], "done": ["earlier"] + ["loaded"] * bool(moved)}
    assert step


@either_way
def test_a_removal_that_is_killed_at_any_step_is_finished_once(exchange, target):
    for step, entry in exchange.rounds():
        with before_step(step) as was_killed:
            exchange.removal(target, "later/").remove(entry)
        exchange.import_again(target)
        assert exchange.texts() == {"in": [], "done": ["earlier"] + ["loaded"] * bool(target)}
        if not was_killed:
            break
    assert step


@only("host", "two disks", "sftp", "s3")
def test_a_later_run_with_another_prefix_makes_no_second_copy(exchange):
    for step, entry in exchange.rounds():
        with before_step(step) as was_killed:
            exchange.removal().remove(entry)
        exchange.import_again("done")
        assert exchange.texts() == {"in": [], "done": ["earlier", "loaded"]}
        if not was_killed:
            break


@either_way
def test_a_second_import_may_run_at_any_step(exchange, target):
    for step, entry in exchange.rounds():
        with before_step(step, lambda: exchange.import_again(target)) as has_run:
            exchange.removal(target, "later/").remove(entry)
        assert exchange.texts() == {"in": [], "done": ["earlier"] + ["loaded"] * bool(target)}
        if not has_run:
            break


@only(*DISKS)
def test_a_kill_while_a_newer_file_is_put_back_does_not_lose_it(exchange):
    for step, entry in exchange.rounds():
        exchange.replace_at_the_claim("not loaded")
        with before_step(step) as was_killed:
            exchange.removal().remove(entry)
        exchange.removal().recover("a.csv")
        assert exchange.texts() == {"in": ["not loaded"], "done": ["earlier"]}
        if not was_killed:
            break


@only("host", "sftp")
def test_a_file_whose_name_was_taken_meanwhile_comes_back_after_that_one(exchange):
    entry = exchange.sent("a.csv", "loaded")
    exchange.replace_at_the_claim("the second")
    with before_step(1):
        exchange.removal().remove(entry)
    third = exchange.sent("a.csv", "third")
    (removal := exchange.removal()).recover("a.csv")
    assert removal.remove(third) == "a.csv"
    assert exchange.contents() == {"in/a.csv": "the second", "done/a.csv": "third"}


@only("host", "sftp")
def test_an_import_that_deletes_does_not_finish_a_move(exchange):
    entry = exchange.sent("a.csv", "loaded")
    with before_step(1):
        exchange.removal().remove(entry)
    exchange.removal(None).recover("b*.csv")
    assert "in/a.csv" not in exchange.contents()
    exchange.removal(None).recover("*.csv")
    assert exchange.contents() == {"in/a.csv": "loaded"}


@only("sftp")
def test_a_file_of_the_same_size_and_second_is_told_by_its_content(exchange):
    entry, mark = exchange.sent("a.csv", "one"), uuid.uuid4().hex
    exchange.files.fetched("a.csv", mark)
    os.utime(exchange.put("in/a.csv", "two"), (entry.changed, entry.changed))
    assert (exchange.removal(None).remove(entry), exchange.contents()) == (None, {"in/a.csv": "two"})
    exchange.files.fetched("a.csv", mark)
    remove_drafts(None, mark)
    assert (exchange.removal(None).remove(entry), exchange.contents()) == ("", {})


@only(*DISKS)
@either_way
def test_a_link_is_removed_and_its_target_stays(exchange, target):
    real = exchange.put("in/real.txt", "loaded")
    real.with_name("a.csv").symlink_to(real)
    assert exchange.removal(target).remove(exchange.files.entry("a.csv")) == ("a.csv" if target else "")
    assert os.listdir(real.parent) == ["real.txt"]
    assert not target or Path(exchange.storage.root, "done/a.csv").readlink() == real


@only("host", "sftp")
def test_a_file_that_cannot_be_moved_stays_in_sight(exchange, tmp_path):
    exchange.put("done/file", "")
    (tmp_path / "outside").mkdir()
    (exchange.storage.root / "done/out").symlink_to(tmp_path / "outside")
    entry = exchange.sent("a.csv", "loaded")
    for prefix in ("file/", "out/"):
        with pytest.raises(Refusal), storage_errors(exchange.files.folder):
            exchange.removal(prefix=prefix).remove(entry)
        assert exchange.contents() == {"in/a.csv": "loaded", "done/file": ""}


@only("sftp without opendir")
def test_removal_is_refused_where_a_hidden_file_could_not_be_found_again(exchange):
    exchange.sent("a.csv", "loaded")
    with pytest.raises(PermissionError, match="no permission to list"):
        exchange.removal().recover("a.csv")


@only("s3")
def test_a_key_that_may_not_list_moves_a_file_and_one_that_may_not_delete_copies_it_once(exchange):
    exchange.storage.listable, exchange.storage.denied = None, {"DELETE"}
    entry = exchange.sent("a.csv", "loaded")
    with pytest.raises(PermissionError, match="s3:DeleteObject"):
        exchange.removal().remove(entry)
    exchange.storage.denied = set()
    (removal := exchange.removal(prefix="later/", run_id=813)).recover("a.csv")
    assert (removal.remove(entry), exchange.contents()) == ("a.csv", {"done/a.csv": "loaded"})


def test_a_name_that_is_taken_at_any_step_is_not_replaced(exchange):
    def take():
        if "done/b/a.csv" not in exchange.contents():
            exchange.put("done/b/a.csv", "theirs")
            theirs.append("theirs")

    for step, entry in exchange.rounds():
        theirs = []
        with before_step(step, take) as was_reached:
            exchange.removal(prefix="b/").remove(entry)
        assert exchange.texts() == {"in": [], "done": ["earlier", "loaded", *theirs]}
        if not was_reached:
            break


@only("s3")
def test_a_large_object_is_moved_in_parts(exchange, monkeypatch):
    monkeypatch.setattr(removal_by_copy, "_PART_SIZE", 5 << 20)
    text = "a" * (5 << 20) + "end"
    assert exchange.removal().remove(exchange.sent("a.csv", text)) == "a.csv"
    assert exchange.contents() == {"done/a.csv": text}
