"""Extracts, arrivals and imports through S3 and SFTP, on servers that allow much or little."""

import itertools
import os
import shutil
import uuid
from contextlib import ExitStack, nullcontext
from dataclasses import replace

import pytest

from orchestrator.data.addresses import Folder, StorageAddress
from orchestrator.data.failures import Unreachable
from orchestrator.data.manifests import Manifests
from orchestrator.data.storage import host
from orchestrator.data.storage.connecting import opened, remove_drafts
from orchestrator.data.storage.files import data_files, spool
from orchestrator.data.storage.sftp_session import Failure
from orchestrator.model.problems import Refusal
from tests.support.site import orchestration
from tests.support.storages import (
    Disk,
    before_step,
    s3_gateway,
    s3_storage,
    sftp,
    sftp_storage,
    sftp_without_extensions,
    sshd,
)
from tests.support.waiting import free_port, until
from tests.support.warehouse import extract, import_, numbers

AT = "file-storage://remote/pay/"
DROP_FOLDER = "opendir,mkdir,setstat,fsetstat,lsetstat,posix-rename"
on_sqlite = pytest.mark.parametrize("warehouse", ["sqlite"], indirect=True)


@pytest.fixture(scope="module")
def gateway():
    with s3_gateway() as started:
        yield started


@pytest.fixture
def bucket(gateway):
    return gateway.start_afresh()


@pytest.fixture
def disk(request, tmp_path):
    """On the host, on an SFTP server without extensions, or on OpenSSH with the requests that it refuses."""
    with ExitStack() as stack:
        login = None
        if request.param != "host":
            is_bare = request.param == "no extensions"
            login = stack.enter_context(sftp_without_extensions(tmp_path) if is_bare else sshd(tmp_path, request.param))
        yield Disk(tmp_path / "served", login)


def disks(*kinds):
    return pytest.mark.parametrize("disk", kinds, indirect=True, ids=lambda kind: kind or "sshd")


@pytest.fixture
def mark():
    yield (made := uuid.uuid4().hex)
    remove_drafts(None, made)


def staged(files, name, text, mark):
    (draft := files.workshop(mark) / "1").write_text(text)
    files.stage(draft, name, mark)
    return draft, name, mark


def in_bucket(bucket):
    return s3_storage(bucket.port, f"s3://{bucket.bucket}")


@on_sqlite
@pytest.mark.parametrize("kind", ["s3", "sftp"])
def test_an_extract_arrives_and_is_imported_with_its_manifest(warehouse, local, tmp_path, bucket, kind):
    warehouse.do("CREATE TABLE t (i integer)")
    with nullcontext(in_bucket(bucket)) if kind == "s3" else sftp(local, tmp_path) as storage:
        out = extract(
            numbers(5000), "in/part [{threadNumber}].csv.zip", '<threads by="i">2</threads>', AT, manifestOption="Y"
        )
        arrivals = f'<on_file stable="PT1S">{AT}*/*.zip</on_file>'
        node = local.serve(
            warehouse.parts,
            storage,
            orchestration("OUT", out),
            orchestration("IN", arrivals, import_("*/*.zip", at=AT, manifestOption="Y")),
        )
        local.cli("start", "OUT")
        assert [run["reason"] for run in local.ended(3, seconds=90)[1:]] == ["loaded 2,500 records from 1 file"] * 2
        node.stop()
    assert warehouse.rows("SELECT count(DISTINCT i), count(*) FROM t") == [(5000, 5000)]
    assert [(each["state"], each["records"]) for each in local.json("threads", 1)] == [("done", 2500)] * 2
    if kind == "sftp":
        assert os.listdir(tmp_path / "served" / "test-pay") == ["in"]
        assert len(os.listdir(tmp_path / "served" / "test-pay" / "in")) == 3


@on_sqlite
def test_nothing_goes_to_a_host_whose_key_is_not_trusted(warehouse, local, tmp_path):
    with sftp(local, tmp_path, is_trusted=False) as storage:
        local.serve(warehouse.parts, storage, orchestration("OUT", extract("SELECT 1 AS i", "a.csv", at=AT)))
        local.cli("start", "OUT")
        until(lambda: local.count("state = 'queued' AND reason LIKE '%Host key is not trusted%'"))
    assert not (tmp_path / "served").exists()


@on_sqlite
def test_a_link_on_an_sftp_server_does_not_lead_out(warehouse, local, tmp_path):
    warehouse.do("CREATE TABLE t (i integer)")
    (tmp_path / "outside.csv").write_text("i\n1\n")
    (tmp_path / "served" / "test-pay").mkdir(parents=True)
    (tmp_path / "served" / "test-pay" / "sub").symlink_to(tmp_path)
    with sftp(local, tmp_path) as storage:
        warehouse.parts += storage
        outcome = warehouse.perform(import_("*/*.csv", at=AT), File="sub/outside.csv")
    assert "a link that leads out" in outcome.reason


@on_sqlite
@pytest.mark.parametrize("listable", [None, "test-pay/"])
def test_a_key_that_may_not_list_the_bucket_extracts_and_imports(warehouse, bucket, listable):
    bucket.listable = listable
    warehouse.do("CREATE TABLE t (i integer)")
    warehouse.parts += in_bucket(bucket)
    assert warehouse.perform(extract(numbers(3), "a.csv", at=AT)).state == "succeeded"
    assert warehouse.perform(import_("a.csv", at=AT)).outputs["Records"] == 3
    missing = warehouse.perform(import_("b.csv", at=AT))
    assert (missing.state, "there is no file" in missing.reason) == ("failed", True)
    pattern = warehouse.perform(import_("*.csv", at=AT))
    assert (pattern.state, "s3:ListBucket" in pattern.reason) == (
        ("succeeded", False) if listable else ("failed", True)
    )


def test_a_pattern_lists_only_the_levels_that_have_a_wildcard(bucket):
    bucket.listable = "in/north/"
    for name in ("in/north/a.csv", "in/north/.b.csv", "in/north/c.csv/d.csv", "in/north/"):
        bucket.put(name, "i")
    with opened(bucket.folder("in")) as files:
        assert data_files(files, "north/*.csv") == [files.entry("north/a.csv")]


def test_a_missing_permission_to_read_or_write_is_named(bucket, mark):
    bucket.put("in/a.csv", "old")
    bucket.denied = {"HEAD", "GET", "PUT"}
    with opened(bucket.folder("in")) as files:
        assert files.is_taken("a.csv")
        with pytest.raises(PermissionError, match="needs the permission s3:GetObject"):
            files.entry("a.csv")
        with pytest.raises(PermissionError, match="s3:PutObject"):
            files.publish(*staged(files, "a.csv", "new", mark))


@pytest.mark.parametrize("fault", ["InvalidAccessKeyId", "SignatureDoesNotMatch", "no bucket", "no server"])
def test_a_bucket_that_cannot_be_used_at_all_is_unreachable(bucket, fault):
    folder = bucket.folder("in")
    if fault == "no bucket":
        folder = replace(folder, path="absent/in")
    elif fault == "no server":
        options = folder.storage.options | {"endpoint_url": f"http://127.0.0.1:{free_port()}"}
        folder = replace(folder, storage=replace(folder.storage, options=options))
    else:
        bucket.error = fault
    with pytest.raises(Unreachable), opened(folder):
        pass


def test_a_key_that_may_only_put_replaces_nothing_when_told_not_to(bucket, mark):
    bucket.put("out/a.csv", "old")
    bucket.listable, bucket.denied = None, {"HEAD", "GET"}
    with opened(bucket.folder("out")) as files:
        assert not files.is_taken("a.csv")
        with pytest.raises(FileExistsError):
            files.publish(*staged(files, "a.csv", "new", mark), replace=False)
        files.publish(*staged(files, "b.csv", "new", mark), replace=False)
    assert bucket.contents() == {"out/a.csv": "old", "out/b.csv": "new"}


def test_an_upload_in_parts_replaces_nothing_even_if_it_may_not_be_aborted(bucket, mark, monkeypatch):
    monkeypatch.setattr("s3fs.core.calculate_chunksize", lambda *_, **__: 5 << 20)
    bucket.put("out/a.csv", "old")
    bucket.listable, bucket.denied = None, {"HEAD", "GET", "DELETE"}
    with opened(bucket.folder("out")) as files, pytest.raises(FileExistsError):
        files.publish(*staged(files, "a.csv", "n" * (10 << 20), mark), replace=False)
    assert bucket.contents() == {"out/a.csv": "old"}


def test_an_upload_whose_answer_is_lost_is_not_taken_for_an_older_file(bucket, mark):
    bucket.loses_an_answer = True
    with opened(bucket.folder("out")) as files:
        files.publish(*staged(files, "a.csv", "new", mark), replace=False)
    assert (bucket.contents(), bucket.loses_an_answer) == ({"out/a.csv": "new"}, False)


def test_a_store_without_conditions_gets_a_file_only_if_it_says_that_the_name_is_free(bucket, mark):
    bucket.has_conditions = False
    with opened(bucket.folder("out")) as files:
        files.publish(*staged(files, "a.csv", "old", mark), replace=False)
        bucket.listable, bucket.denied = None, {"HEAD"}
        with pytest.raises(PermissionError):
            files.publish(*staged(files, "a.csv", "new", mark), replace=False)
    assert bucket.contents() == {"out/a.csv": "old"}


@pytest.mark.parametrize("listable", [None, "in/"])
def test_manifests_that_cannot_be_listed_are_reported(bucket, mark, listable):
    bucket.listable = listable
    bucket.put("in/a.csv", "i")
    bucket.put("in/a.manifest", '{"files": [{"name": "a.csv"}]}')
    with opened(bucket.folder("in")) as files:
        manifests = Manifests(files, mark)
        assert (manifests.listing(files.entry("a.csv")) is None, manifests.unlisted) == (not listable, not listable)


@on_sqlite
@disks("opendir", "mkdir", "setstat,fsetstat,lsetstat", "posix-rename", DROP_FOLDER, "no extensions")
def test_a_restricted_sftp_server_takes_a_replacing_extract_and_gives_a_named_file(warehouse, disk):
    warehouse.do("CREATE TABLE t (i integer)")
    warehouse.parts += sftp_storage(disk.options, disk.root)
    disk.put("test-pay/a.csv", "old")
    outcome = warehouse.perform(extract(numbers(2), "a.csv", at=AT))
    assert (outcome.state, outcome.is_clean) == ("succeeded", True)
    assert os.listdir(disk.root / "test-pay") == ["a.csv"]
    assert warehouse.perform(import_("a.csv", at=AT)).outputs["Records"] == 2


@disks("opendir")
def test_a_pattern_in_a_folder_that_cannot_be_listed_says_so(disk):
    disk.put("in/a.csv", "i")
    with opened(disk.folder("in")) as files, pytest.raises(PermissionError, match="no permission to list the folder"):
        data_files(files, "*.csv")


@disks("host", "", "no extensions", "stat,lstat,opendir,read")
def test_a_file_that_appears_after_the_check_is_not_replaced(disk, mark):
    with opened(disk.folder("out")) as files:
        assert not files.is_taken("a.csv")
        draft = staged(files, "a.csv", "new", mark)
        disk.put("out/a.csv", "theirs")
        with pytest.raises(FileExistsError):
            files.publish(*draft, replace=False)
        files.publish(*staged(files, "b.csv", "new", mark), replace=False)
        files.remove_drafts(mark)
    assert disk.contents() == {"out/a.csv": "theirs", "out/b.csv": "new"}


@pytest.mark.parametrize("lacking", [["_renamed_by_linux"], ["_renamed_by_linux", "_renamed_by_link"]])
def test_nor_is_it_on_a_simpler_file_system(tmp_path, mark, monkeypatch, lacking):
    for name in lacking:
        monkeypatch.setattr(host, name, lambda *_: False)
    test_a_file_that_appears_after_the_check_is_not_replaced(Disk(tmp_path), mark)


@disks("posix-rename", DROP_FOLDER, "no extensions", "posix-rename,read")
def test_a_replacement_that_is_killed_at_any_step_leaves_a_whole_file(disk, mark, request):
    seen = set()
    with opened(disk.folder("out")) as files:
        for step in itertools.count():
            disk.put("out/a.csv", "old")
            with before_step(step) as was_killed:
                files.publish(*staged(files, "a.csv", "new", mark))
            seen.add(left := disk.contents().get("out/a.csv"))
            if "read" not in request.node.callspec.id:
                # Another node cleans up.
                shutil.rmtree(spool(mark), ignore_errors=True)
            files.remove_drafts(mark)
            assert (disk.contents(), os.listdir(disk.root / "out")) == ({"out/a.csv": left or "old"}, ["a.csv"])
            if not was_killed:
                break
    assert seen == {"old", None, "new"}


@disks("posix-rename")
def test_the_old_file_does_not_come_back_after_the_new_one_was_collected(disk, mark):
    disk.put("out/a.csv", "old")
    with opened(disk.folder("out")) as files:
        draft = staged(files, "a.csv", "new", mark)
        with before_step(5):
            files.publish(*draft)
    assert {"old", "new"} <= set(disk.contents().values())
    (disk.root / "out/a.csv").unlink()
    remove_drafts(disk.folder("out"), mark)
    assert disk.contents() == {}


@disks("posix-rename")
def test_a_replacement_that_the_server_refuses_keeps_the_old_file(disk, mark):
    def refuse():
        assert "out/a.csv" not in disk.contents()
        raise Failure("no")

    disk.put("out/a.csv", "old")
    disk.put("out/b.csv/c.csv", "below")
    with opened(disk.folder("out")) as files:
        draft = staged(files, "a.csv", "new", mark)
        with before_step(4, refuse), pytest.raises(PermissionError):
            files.publish(*draft)
        assert disk.contents()["out/a.csv"] == "old"
        with pytest.raises(IsADirectoryError):
            files.publish(*staged(files, "b.csv", "new", mark))
    remove_drafts(disk.folder("out"), mark)
    assert disk.contents() == {"out/a.csv": "old", "out/b.csv/c.csv": "below"}


@disks("posix-rename")
def test_the_old_file_stays_if_the_draft_is_cleaned_up_too_early(disk, mark):
    disk.put("out/a.csv", "old")
    with opened(disk.folder("out")) as files:
        draft = staged(files, "a.csv", "new", mark)
        next(disk.root.glob("out/.partial_*/0")).unlink()
        with pytest.raises(FileNotFoundError):
            files.publish(*draft)
    remove_drafts(disk.folder("out"), mark)
    assert disk.contents() == {"out/a.csv": "old"}


@disks("host", "")
def test_links_are_followed_within_the_storage(disk, tmp_path, mark):
    os.utime(disk.put("store/f.csv", "stored"), (1000, 1000))
    os.utime(disk.put("in/own.txt", "own"), (2000, 2000))
    (tmp_path / "f.csv").write_text("outside")
    links = {"link1": "../store", "beside.csv": "own.txt", "far.csv": disk.root / "store/f.csv"}
    for name, target in (
        links | {"link2": "gone", "broken.csv": "gone", "loop.csv": "loop.csv", "out": tmp_path}
    ).items():
        (disk.root / "in" / name).symlink_to(target)
    with opened(disk.folder("in")) as files:
        found = data_files(files, "link*/f.csv") + data_files(files, "*.csv")
        assert [(each.name, each.size, each.changed, files.fetched(each.name, mark).read_text()) for each in found] == [
            ("link1/f.csv", 6, 1000, "stored"),
            ("beside.csv", 3, 2000, "own"),
            ("far.csv", 6, 1000, "stored"),
        ]
        assert [files.entry(each.name) for each in found] == found
        assert (files.entry("broken.csv"), files.entry("loop.csv")) == (None, None)
        files.publish(*staged(files, "link1/g.csv", "new", mark))
        assert (disk.root / "store/g.csv").read_text() == "new"
        with pytest.raises(Refusal, match="leads out"):
            files.fetched("out/f.csv", mark)
        with pytest.raises(Refusal, match="leads out"):
            staged(files, "out/new/g.csv", "new", mark)


def test_a_plain_path_has_no_root_for_a_link_to_lead_into(tmp_path, mark, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Disk(tmp_path).put("in/a.csv", "i").with_name("b.csv").symlink_to(Disk(tmp_path).put("b.csv", "i"))
    folder = Folder(StorageAddress("", "", ""), str(tmp_path / "in"), "")
    with opened(folder) as files, pytest.raises(Refusal, match="leads out"):
        files.fetched("b.csv", mark)
