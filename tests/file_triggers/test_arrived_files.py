"""When an arriving file counts as complete, and what its run is given."""

import time

import pytest

from tests.support.site import orchestration
from tests.support.waiting import until
from tests.support.warehouse import FILES, OUT, import_


def command(*arguments, more="", attributes=""):
    return f"<command {attributes}>{''.join(f'<arg>{each}</arg>' for each in arguments)}{more}</command>"


@pytest.mark.parametrize("warehouse", ["sqlite"], indirect=True)
def test_a_file_starts_one_run_once_it_has_stopped_growing_whatever_the_nodes(warehouse, local):
    warehouse.do("CREATE TABLE t (id integer)")
    parts = warehouse.parts, orchestration("JOB", f'<on_file stable="PT3S">{OUT}*.csv</on_file>', import_("*.csv"))
    first = local.serve(*parts)
    local.serve()
    path = warehouse.put("a [1].csv", "id\n")
    for number in range(10):
        with path.open("a") as file:
            file.write(f"{number}\n")
        time.sleep(0.4)
    [run] = local.ended()
    assert (run["fields"], run["outputs"]["Records"]) == ({"File": f"{OUT}a [1].csv"}, "10")
    first.stop()
    local.serve()
    warehouse.put("b.csv", "id\n10\n")
    assert [each["fields"]["File"][-5:] for each in local.ended(2)] == ["].csv", "b.csv"]


def test_a_command_gets_the_path_of_the_file_that_arrived(local):
    local.put("files/test_out/a.txt", "content")
    local.serve(
        FILES, orchestration("JOB", f'<on_file stable="PT0.1S">{OUT}*</on_file>', command("cat", "{file_path}"))
    )
    assert local.show(local.ended()[0]["id"])["log"] == "content"


@pytest.mark.parametrize("warehouse", ["sqlite"], indirect=True)
def test_the_import_of_a_file_that_arrived_waits_for_the_whole_of_its_manifest(warehouse, local):
    warehouse.do("CREATE TABLE t (i integer)")
    warehouse.put("a.csv", "i\n1\n")
    warehouse.put("a.manifest", '{"files": [{"na')
    arrivals = f'<on_file stable="PT0.1S">{OUT}*.csv</on_file>'
    local.serve(warehouse.parts, orchestration("JOB", arrivals, import_("*.csv", manifestOption="Y")))
    until(lambda: local.count("state = 'queued' AND reason LIKE '%waiting for a manifest%'"))
    warehouse.put("a.manifest", '{"files": [{"name": "a.csv", "records": 1}]}')
    assert local.ended()[0]["state"] == "succeeded"
