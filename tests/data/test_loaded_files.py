"""What becomes of a file once it is loaded: the ledger's commands, and moving or deleting it."""

import hashlib
import sys

import pytest

from orchestrator.data import importing
from tests.support.site import orchestration
from tests.support.waiting import until
from tests.support.warehouse import OUT, import_, only_on


@pytest.fixture(autouse=True)
def table(warehouse):
    warehouse.do("CREATE TABLE t (id integer)")


def test_a_file_that_is_forgotten_is_loaded_again(warehouse, local):
    warehouse.put("é.csv", "id\n1\n2\n")
    warehouse.put("b.csv", "id\n3\n")
    local.serve(warehouse.parts, orchestration("IN", import_("*.csv")))
    assert local.json("imports", "list", "IN") == []
    local.cli("start", "IN", "--wait")
    assert [(each["file"], each["run_id"], each["records"]) for each in local.json("imports", "list", "IN")] == [
        ("é.csv", 1, 2),
        ("b.csv", 1, 1),
    ]
    assert 'did you mean "b.csv"' in local.cli("imports", "forget", "IN", "é.csv", "B.csv", exit_code=1).stderr
    local.cli("imports", "forget", "IN", f"{OUT}é.csv", "-m", "wrong rates")
    assert local.json("start", "IN", "--wait")[0]["reason"].startswith("loaded 2 records from 1 file; left out 1")
    warehouse.put("b.csv", "id\n4\n")
    local.cli("start", "IN", "--wait")
    assert "choose one with --run" in local.cli("imports", "forget", "IN", "b.csv", exit_code=1).stderr
    local.cli("imports", "forget", "IN", "b.csv", "--run", 3)
    assert [each["run_id"] for each in local.json("imports", "list", "IN") if each["file"] == "b.csv"] == [1]
    assert ("forget import", "IN, file é.csv") in [(each["action"], each["subject"]) for each in local.json("audit")]


@pytest.mark.parametrize("table", ["t", "Pay"])
def test_the_ledger_of_the_last_release_still_counts(warehouse, table):
    quoted = warehouse.engine.dialect.identifier_preparer.quote(table)
    digest = hashlib.sha256(warehouse.put("a.csv", "id\n1\n").read_bytes()).hexdigest()
    mark = hashlib.sha256("\0".join([table.lower(), "", digest, ""]).encode()).hexdigest()
    texts = ", ".join(f"{each} varchar(400)" for each in ("file_name", "target", "attempt", "loaded_at", "sha256"))
    warehouse.do(
        f"CREATE TABLE IF NOT EXISTS {quoted} (id integer)",
        f"CREATE TABLE orchestrator_imports (mark varchar(64) PRIMARY KEY, {texts}, bytes bigint)",
        f"INSERT INTO orchestrator_imports VALUES ('{mark}', 'a.csv', '{table}', '1_1_a', '2026-12-01', '{digest}', 5)",
    )
    warehouse.put("b.csv", "id\n2\n")
    assert warehouse.perform(import_("*.csv", table)).reason.startswith("loaded 1 record from 1 file; left out 1")
    assert warehouse.rows("SELECT records, folder FROM orchestrator_imports WHERE records > 0") == [(1, OUT)]


def test_a_namesake_in_another_folder_is_neither_forgotten_nor_deleted(warehouse, local):
    for name, content in {"north/pay.csv": "id\n1\n", "south/pay.csv": "id\n2\n", "west/pay.csv": "id\n2\n"}.items():
        warehouse.put(name, content)
    for folder in ("north", "south", "west"):
        warehouse.perform(import_(f"{folder}/*.csv", delete=folder == "west"))
    local.serve(warehouse.parts, orchestration("NORTH", import_("north/*.csv")))
    local.cli("imports", "forget", "NORTH", "pay.csv")
    left = {each["file"] for each in local.json("imports", "list", "NORTH")}
    assert (left, "west/pay.csv" in warehouse.names()) == ({f"{OUT}south/pay.csv", f"{OUT}west/pay.csv"}, True)


@only_on("postgresql")
def test_the_ledger_knows_a_table_however_it_is_written_and_tells_namesakes_apart(warehouse):
    path = f"ALTER DATABASE {warehouse.engine.url.database} SET search_path = hr, public"
    warehouse.do("CREATE SCHEMA hr", 'CREATE TABLE "T" (id integer)', 'CREATE TABLE hr."a.b" (id integer)', path)
    warehouse.put("a.csv", "id\n1\n")
    tables = "t", "public.t", "PUBLIC.t", '"T"', '"T"', 'HR."a.b"'
    assert [warehouse.perform(import_("a.csv", each)).outputs["Records"] for each in tables] == [1, 0, 0, 1, 0, 1]
    warehouse.do('DROP TABLE "T"', "CREATE TABLE hr.t (id integer)")
    assert [warehouse.perform(import_("a.csv", each)).outputs["Records"] for each in ("public.t", "t", "hr.t")] == [
        0,
        1,
        0,
    ]


@only_on("postgresql")
def test_a_table_beside_the_ledger_is_not_taken_for_an_older_one_of_its_name(warehouse):
    warehouse.do("CREATE SCHEMA hr", "CREATE TABLE hr.t (id integer)", "CREATE TABLE u (id integer)")
    digest = hashlib.sha256(warehouse.put("a.csv", "id\n1\n").read_bytes()).hexdigest()
    mark = hashlib.sha256("\0".join(["t", "", digest, ""]).encode()).hexdigest()
    warehouse.perform(import_("a.csv", "u", ledger="hr.led"))
    warehouse.do(f"INSERT INTO hr.led (mark, file_name, target) VALUES ('{mark}', 'a.csv', 't')")
    assert [
        warehouse.perform(import_("a.csv", each, ledger="hr.led")).outputs["Records"] for each in ("hr.t", "t")
    ] == [1, 0]


def test_a_file_that_has_grown_is_known_under_a_wider_pattern(warehouse):
    warehouse.put("south/a.csv", "id\n1\n")
    warehouse.perform(import_("south/*.csv"))
    warehouse.put("south/a.csv", "id\n1\n2\n")
    assert "has grown" in warehouse.perform(import_("*/*.csv")).reason


def test_only_loaded_files_are_moved_and_none_is_overwritten(warehouse):
    for name, content in {
        "a.csv": "id\n1\n",
        "bad.csv": "id\nx\n",
        "copy.csv": "id\n1\n",
        "done/2027/a.csv": "old",
    }.items():
        warehouse.put(name, content)
    assert warehouse.perform(import_("*.csv", move_to=OUT + "done/{due_date:%Y}")).state == "failed"
    assert warehouse.names() == [
        "bad.csv",
        "done",
        "done/2027",
        "done/2027/a.7.csv",
        "done/2027/a.csv",
        "done/2027/copy.csv",
    ]


def test_a_copy_that_was_left_out_is_not_deleted(warehouse):
    for name in ("a.csv", "copy.csv"):
        warehouse.put(name, "id\n1\n")
    assert (warehouse.perform(import_("*.csv", delete="true")).state, warehouse.names()) == ("succeeded", ["copy.csv"])


def test_a_death_between_the_commit_and_the_move_loads_nothing_twice(warehouse, monkeypatch):
    warehouse.put("a.csv", "id\n1\n")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(importing.Removal, "remove", lambda *_: sys.exit())
        warehouse.perform(import_("a.csv", delete="true"))
    for _ in ("the file is deleted", "only the run's end was lost"):
        outcome = warehouse.perform(import_("a.csv", delete="true"), attempt=2)
        assert (outcome.outputs, warehouse.names()) == ({"Files": [f"{OUT}a.csv"], "Records": 1}, [])
    assert warehouse.rows("SELECT * FROM t") == [(1,)]
    assert "there is no file" in warehouse.perform(import_("a.csv", delete="true")).reason


def test_a_file_that_another_run_takes_meanwhile_is_no_failure(warehouse, monkeypatch):
    action, listed = import_("*.csv", delete="true"), importing.data_files

    def overtaken(*arguments):
        entries = listed(*arguments)
        monkeypatch.setattr(importing, "data_files", listed)
        warehouse.perform(action)
        return entries

    warehouse.put("a.csv", "id\n1\n")
    monkeypatch.setattr(importing, "data_files", overtaken)
    assert (warehouse.perform(action).reason, warehouse.rows("SELECT * FROM t")) == (
        "left out 1 file that had been loaded before",
        [(1,)],
    )


def test_each_arrival_is_loaded_and_moved(warehouse, local):
    warehouse.put("a.csv", "id\n1\n")
    arrivals = f'<on_file stable="PT1S">{OUT}*.csv</on_file>'
    local.serve(warehouse.parts, orchestration("IN", arrivals, import_("*.csv", move_to=f"{OUT}done")))
    until(lambda: local.count("state = 'succeeded'") == 1)
    warehouse.put("a.csv", "id\n2\n")
    until(lambda: local.count("state = 'succeeded'") == 2)
    assert (warehouse.names(), warehouse.texts(column="id")) == (["done", "done/a.2.csv", "done/a.csv"], ["1", "2"])
