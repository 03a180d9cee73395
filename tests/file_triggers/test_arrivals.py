"""A file starts a run each time that it is delivered, and at no other time."""

import os
import shutil

import pytest

from orchestrator.data.versions import times_of
from tests.support.site import orchestration, parameter, rest
from tests.support.waiting import until

WATCH = '<on_file stable="PT0.2S" every="{}">in/*.flag</on_file>'


@pytest.fixture
def deliver(local):
    """As `cp -p` does."""
    (local.folder / "in").mkdir()

    def deliver(name="go.flag", content="1"):
        os.utime(source := local.put("source", content), (1e9, 1e9))
        return shutil.copy2(source, local.folder / "in" / name)

    return deliver


def serve(site, every="PT0.2S"):
    return site.serve(orchestration("JOB", WATCH.format(every), rest(parameter("file", "file_name", "context"))))


def files_after_a_further_look(site, server, deliver):
    """A file that is delivered last has its run only after all the others have been looked at."""
    deliver("last.flag")
    until(lambda: any(each.json["file"] == "last.flag" for each in server.received))
    return [run["fields"]["File"].rpartition("/")[2] for run in site.ended()][:-1]


def test_a_flag_that_is_removed_and_delivered_again_starts_one_run_each_time_on_two_nodes(site, server, deliver):
    serve(site)
    site.serve()
    for count in (1, 2, 3):
        flag = deliver()
        site.ended(count)
        os.remove(flag)
        until(lambda: site.count("removed_at IS NOT NULL", "arrived_files"))
    assert files_after_a_further_look(site, server, deliver) == ["go.flag"] * 3


def test_a_flag_that_is_removed_and_delivered_again_while_no_node_runs_starts_a_run(local, server, deliver):
    flag = deliver()
    if times_of(flag)[0] is None:
        pytest.skip("this file system keeps no time of creation")
    node = serve(local)
    local.ended()
    node.stop()
    os.remove(flag)
    deliver()
    serve(local)
    assert len(local.ended(2)) == 2


def test_other_content_with_the_same_size_and_time_starts_a_run(local, server, deliver):
    serve(local)
    for count, content in enumerate("12", 1):
        deliver(content=content)
        local.ended(count)
    assert files_after_a_further_look(local, server, deliver) == ["go.flag"] * 2


@pytest.mark.parametrize("event", ["chmod", "restart", "mount away", "copied to another disk"])
def test_a_file_that_has_not_been_delivered_again_starts_nothing(local, server, deliver, event):
    flag, folder, away = deliver(), local.folder / "in", local.folder / "away"
    node = serve(local)
    local.ended()
    if event == "chmod":
        os.chmod(flag, 0o600)
    elif event == "mount away":
        folder.rename(away)
        folder.mkdir()
        until(lambda: local.count("removed_at IS NOT NULL", "arrived_files"))
        away.replace(folder)
    else:
        node.stop()
        if event != "restart":
            shutil.copytree(folder.rename(away), folder)
        serve(local)
    assert files_after_a_further_look(local, server, deliver) == ["go.flag"]


def test_a_wider_pattern_starts_nothing_for_a_file_that_has_run(local, server, deliver):
    deliver()
    serve(local)
    local.ended()
    local.put("other/new.flag", "")
    watch = WATCH.format("PT0.2S").replace("in/", "*/")
    local.edit(orchestration("JOB", watch, rest(parameter("file", "file_name", "context"))))
    local.ended(2)
    assert sorted(files_after_a_further_look(local, server, deliver)) == ["go.flag", "new.flag"]


def test_a_folder_that_is_watched_again_starts_nothing_for_its_old_files(local, server, deliver):
    deliver()
    local.put("other/go.flag", "other content")
    serve(local)
    local.ended()
    for count, folder in ((2, "other"), (2, "in")):
        watch = WATCH.format("PT0.2S").replace("in/", f"{folder}/")
        local.edit(orchestration("JOB", watch, rest(parameter("file", "file_name", "context"))))
        local.ended(count)
    assert files_after_a_further_look(local, server, deliver) == ["go.flag"] * 2


@pytest.mark.both_stores
def test_each_file_of_a_large_delivery_starts_one_run_and_postgresql_learns_of_them_at_once(local):
    for number in range(1100):
        local.put(f"in/{number}.flag", "")
    local.write(orchestration("JOB", WATCH.format("PT0.2S"), rest()))
    local.serve(only="autotrigger")
    until(lambda: local.count("TRUE", "arrived_files") == 1100)
    assert len({run["fields"]["File"] for run in local.runs()}) == local.count("TRUE") == 1100
    if "://" in local.db:
        assert local.count("relname = 'arrived_files' AND reltuples = 1000", "pg_class")
