import gzip
import io
import os
import time
import zipfile

import pytest

from orchestrator.data import backends
from orchestrator.data.backends.other import OtherBackend
from tests.support.warehouse import OUT, import_, only_on

CLEAN = "id,payer_name,amount,day,is_paid\n1,Zoë,1234.5,2027-01-31,true\n2,,,,\n"
LOADED = [(1, "Zoë", 1234.5, "2027-01-31", True), (2, None, None, None, None)]


@pytest.fixture(autouse=True)
def tables(warehouse):
    warehouse.do(
        "CREATE TABLE t (id integer PRIMARY KEY, payer_name text, amount numeric(12, 2), day date, is_paid boolean)"
    )


def loaded(warehouse):
    return [(*row[:3], row[3] and str(row[3]), row[4]) for row in warehouse.rows("SELECT * FROM t ORDER BY id")]


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(f"{name}.csv", content)
    return buffer.getvalue()


def test_a_file_as_people_save_it_loads_as_a_clean_one_does(warehouse):
    european = {"decimal": ",", "more": '<column name="day" format="%d.%m.%Y"/><column name="note" ignore="true"/>'}
    saved = [
        ("csv", CLEAN, {}),
        ("csv", CLEAN.replace(",", ", ").replace("Zoë", '"Zoë"'), {}),
        (
            "csv",
            (
                "\ufeff\r\nID;Payer Name;Amount; "
                "Day;IS-PAID;;\r\n1;Zoë;1234.5;2027-01-31;TRUE;;\r\n;;;;;;\r\n\r\n2;;;;;;\r\n"
            ),
            {},
        ),
        ("csv", 'sep=|\rid|payer_name|amount|day|is_paid\r1.0|"Zoë"|"1,234.50"|2027-01-31 00:00:00|Y\r2|""| ||', {}),
        (
            "csv",
            "Payments\nid;payer_name;amount;day;is_paid;note\n1;Zoë;1.234,5;31.01.2027;1;x\n2;;;;;\n",
            european | {"skip_lines": 1},
        ),
        ("csv", CLEAN.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}),
        (
            "jsonl",
            '{"ID":1,"payer_name":"Zoë","amount":1234.50,"day":"2027-01-31","is_paid":true}\r\n\r\n{"id":"2"}',
            {},
        ),
        (
            "xml",
            (
                '<a xmlns="urn:a">\n<!-- x --><r id="1"><PayerName>Zoë</PayerName><amount> 1234.5 </amount>'
                '<day>2027-01-31</day><is_paid>1</is_paid></r><r id="2"/></a>'
            ),
            {},
        ),
    ]
    for number, (suffix, content, options) in enumerate(saved):
        warehouse.do("DELETE FROM t")
        warehouse.put(name := f"{number}.{suffix}", content)
        assert (warehouse.perform(import_(name, **options)).reason, loaded(warehouse)) == (
            "loaded 2 records from 1 file",
            LOADED,
        )


def test_a_bad_row_is_named_by_file_line_and_column_and_nothing_is_loaded(warehouse):
    many = "id,payer_name\n" + "".join(f'{number},"two\nlines"\n' for number in range(1500))
    bad = [
        ("a.csv", CLEAN + "x,,,,\n", 'a.csv, line 4, column "id": "x" is not a number'),
        ("a.csv", many + "\n7,again\n", "a.csv, line 3003, column"),
        ("a.csv", CLEAN + '3,,"1,5",,\n', "set <decimal>,</decimal>"),
        (
            "a.csv",
            CLEAN + "3,,,01/02/2027,\n",
            'line 4, column "day": "01/02/2027" is ambiguous',
        ),
        ("a.csv", CLEAN + "3,,,2027-02-30,\n", 'line 4, column "day"'),
        ("a.csv", CLEAN + "1.23457E+12,,,,\n", "has lost its last digits"),
        ("a.csv", CLEAN + "3,Bolt\n", 'line 4, column "amount": the row ends here'),
        ("a.csv", CLEAN + "3,Bolt, Ltd,1,2027-01-01,Y\n", "line 4: 6 values for 5 columns"),
        ("a.csv", CLEAN + '3,"Bolt,,,\n', "line 4: unexpected end of data"),
        ("a.csv", CLEAN.encode("cp1252"), "line 2: it is not utf-8; set <encoding>"),
        ("a.csv", "Payments of May\n1,2\n", "for a title set <skip_lines>"),
        ("a.csv", "id,amout\n1,2\n", 'line 1, column "amout": the table t has no such column; did you mean "amount"?'),
        ("a.jsonl", '{"id":1}\n\n[2]\n', "a.jsonl, line 3: each line must be one JSON object"),
        ("a.xml", "<r><id>1</id></r>\n<r><id>x</id></r>", 'a.xml, line 2, column "id"'),
        ("a.xml", "<a><r><id>1</id></r>\n<s><id>2</id></s></a>", "line 2: <s> stands among the records <r>"),
        ("a.xml", "<a><g><r><id>1</id></r><R><id>2</id></R></g><g><r><id>3</id></r></g></a>", "<R> stands among"),
        ("a.xml", '<a><r key="1"/><r key="2"/></a>', 'column "key": the table t has no such column'),
        ("a.xml", '<a day="2027-01-01"><r id="1"/></a>', "<a> stands among"),
        ("a.xml", '<r id="1">Zoë</r><r id="2"/>', "holds text"),
        ("a.xml", '<r><id>1</id><amount value="2"/></r>', 'column "amount": its only data is the attribute'),
        ("a.xml", CLEAN, "is the file XML?"),
        ("a.csv", "", "the file is empty"),
        ("a.xml", "<a><r><id>1</id></r>", "not well-formed"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY e SYSTEM "password">]><r><id>&e;</id></r>', "DOCTYPE"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-9], "cannot be unpacked"),
        ("a.zip", zipped(one=CLEAN, two="id\n1\n"), "a.zip/two.csv, line 2"),
    ]
    for name, content, said in bad:
        warehouse.put(name, content)
        outcome = warehouse.perform(import_(name))
        assert (outcome.state, loaded(warehouse)) == ("failed", [])
        assert said in outcome.reason


def test_plain_lines_and_odd_ones_mix_in_a_long_file(warehouse):
    rows = [f'{number},"a ""b"", c",{number}.5,2027-01-31,true\r\n' for number in range(5000)]
    rows[1999], rows[2500], rows[3500] = '1999,"x\ny",,,\n', ",,,,\r\n", '3500,"","1,000.5",,Y\r\n'
    head = CLEAN.partition("\n")[0] + "\r\n"
    warehouse.put(
        "bad.csv", head + "".join(rows) + "5000,,,2027-02-30,\r\n" + "".join(f"{n},,,,\r\n" for n in range(6000, 8000))
    )
    assert 'line 5003, column "day"' in warehouse.perform(import_("bad.csv")).reason
    warehouse.put("a.csv", head + "".join(rows))
    assert warehouse.perform(import_("a.csv")).outputs["Records"] == 4999
    found = {row[0]: row[1:] for row in loaded(warehouse)}
    assert (len(found), found[0], found[4999][1]) == (4999, ('a "b", c', 0.5, "2027-01-31", True), 4999.5)
    assert (found[1999][0], found[3500]) == ("x\ny", (None, 1000.5, None, True))


def test_no_file_is_loaded_twice_under_any_name_or_packing_and_a_bad_one_holds_up_no_other(warehouse):
    warehouse.do("CREATE TABLE u (id integer)")
    for name, content in {"a.csv": "id\n1\n", "b.csv": "id\nx\n", "c.csv": "id\n3\n", ".d.csv": "id\n4\n"}.items():
        warehouse.put(name, content)
    assert warehouse.perform(import_("*", "u")).reason.endswith("loaded 2 records from 2 files")
    warehouse.put("b.csv", "id\n2\n")
    warehouse.put("copy.csv.zip", zipped(copy="id\n1\n"))
    assert (
        warehouse.perform(import_("*", "u")).reason
        == "loaded 1 record from 1 file; left out 3 files that had been loaded before"
    )
    assert warehouse.perform(import_("*", "u"), File=f"{OUT}a.csv").outputs == {"Files": [], "Records": 0}
    assert warehouse.rows("SELECT * FROM u ORDER BY id") == [(1,), (2,), (3,)]
    assert warehouse.perform(import_("copy.csv.zip", "u", load_copies="true")).outputs["Records"] == 1


@pytest.mark.parametrize(
    ("manifest", "said"),
    [
        ('{"files": [{"name": "a.csv", "records": 3}]}', "records is 2, and not 3"),
        ('{"files": [{"name": "a.csv", "sha256": "00"}]}', "sha256 is"),
        ('{"files": [{"name": "a.csv"', "is not JSON"),
        ('{"files": []}', "no manifest beside a.csv lists it"),
    ],
)
def test_a_file_is_held_to_its_manifest(warehouse, manifest, said):
    warehouse.put("a.csv", CLEAN)
    warehouse.put("IN_1.manifest.json", manifest)
    assert said in warehouse.perform(import_("a.csv", manifestOption="Y" if "[]" in manifest else "N")).reason
    assert loaded(warehouse) == []


@only_on("sqlite")
def test_an_archive_past_its_size_is_refused(warehouse):
    warehouse.put("a.csv.gz", gzip.compress(b"\n" * 2**24) * 1000)
    warehouse.put("b.zip", zipped(b=CLEAN * 100))
    for name in ("a.csv.gz", "b.zip"):
        assert "unpacks to more than 1,024 bytes" in warehouse.perform(import_(name, max_size="1 KiB")).reason


@only_on("postgresql")
def test_the_way_for_other_databases_loads_the_same(warehouse, monkeypatch):
    monkeypatch.setattr(backends, "_backend_class", lambda _: OtherBackend)
    warehouse.put("a.csv", CLEAN)
    assert (warehouse.perform(import_("a.csv")).state, loaded(warehouse)) == ("succeeded", LOADED)


def test_a_file_that_has_grown_is_refused_however_its_table_is_spelt(warehouse):
    warehouse.do("CREATE TABLE d (n integer)")
    table = {"postgresql": "public", "sqlite": "main"}.get(warehouse.kind, warehouse.engine.url.database) + ".d"
    for content, state in (("n\n", "succeeded"), ("n\n1\n", "succeeded"), ("n\n1\n2\n", "failed")):
        warehouse.put("a.csv", content)
        assert {warehouse.perform(import_("a.csv", each)).state for each in ("d", table)} == {state}
    assert "has grown since it was loaded" in warehouse.perform(import_("a.csv", "d")).reason
    assert warehouse.rows("SELECT * FROM d") == [(1,)]


def test_a_file_replaced_within_the_second_that_its_time_tells_is_loaded(warehouse):
    second = int(time.time())
    for number in (1, 2):
        warehouse.put("a.csv", f"id\n{number}\n")
        os.utime(warehouse.folder / "a.csv", (second, second))
        assert warehouse.perform(import_("*.csv")).outputs["Records"] == 1


def test_a_line_that_is_cut_inside_a_number_is_refused(warehouse):
    columns = '<column name="id" width="2"/><column name="amount" width="6" align="right"/>'
    warehouse.put("a.dat", "1 123456x\n2   12")
    outcome = warehouse.perform(import_("a.dat", more=columns + '<column name="payer_name" width="3"/>'))
    assert "line 2: it has 6 characters" in outcome.reason


def test_a_value_that_the_database_would_change_is_refused(warehouse):
    warehouse.do(
        "CREATE TABLE d (n numeric(22, 2), at timestamp NULL)".replace(
            "timestamp", "datetime", warehouse.kind == "mariadb"
        )
    )
    changed = ["1.239,", ",2027-01-01T10:00:00+05:00"] if warehouse.kind != "sqlite" else ["12345678901234567.89,"]
    for row in changed:
        warehouse.put("a.csv", f"n,at\n{row}\n")
        assert "a.csv, line 2, column" in warehouse.perform(import_("a.csv", "d")).reason
    warehouse.put("a.csv", "n,at\n1234567890.2300,2027-01-01T10:00:00\n")
    assert warehouse.perform(import_("a.csv", "d")).state == "succeeded"


def test_a_key_that_is_left_out_gives_the_default_or_else_null(warehouse):
    warehouse.do("CREATE TABLE d (id integer, note text, kind text DEFAULT 'plain')")
    warehouse.put("a.jsonl", '{"id":1,"note":"a"}\n{"kind":"odd","id":2}\n{"id":3}\n')
    warehouse.perform(import_("a.jsonl", "d"))
    assert warehouse.rows("SELECT * FROM d ORDER BY id") == [(1, "a", "plain"), (2, None, "odd"), (3, None, "plain")]


def test_a_missing_folder_fails_and_a_broken_link_is_passed_over(warehouse):
    assert "there is no folder" in warehouse.perform(import_("*.csv")).reason
    warehouse.put("May\u00a01.csv", CLEAN)
    (warehouse.folder / "loop").symlink_to("loop")
    assert warehouse.perform(import_("*.csv")).outputs["Records"] == 2


@only_on("sqlite", "postgresql")
def test_times_with_a_t_sort_among_the_others(warehouse):
    warehouse.do("CREATE TABLE times (at timestamp)")
    warehouse.put("a.csv", "at\n2027-01-01T05:00:00\n")
    warehouse.perform(import_("a.csv", "times"))
    between = "SELECT count(*) FROM times WHERE at >= '2027-01-01 04:00:00' AND at < '2027-01-01 06:00:00'"
    assert warehouse.rows(between) == [(1,)]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.xml", lambda: "<row><id>1</id>lost<day/></row>", "holds text"),
        ("a.xml", lambda: '<r><row id="2"><id>1</id></row></r>', "there twice"),
        ("a.xml", lambda: f"<r><row><id>1</id></row><row>{'<a/>' * 200_000}</row></r>", "100,000 tags"),
        ("a.xml", lambda: f"<r>{'<a/>' * 200_000}</r>", "100,000 tags"),
        ("a.xml", lambda: "<row id='1' " + " ".join(f"a{n}=''" for n in range(1001)) + "/>", "1,000 attributes"),
        ("a.csv", lambda: ",".join(["id", *map(str, range(2000))]), "the limit is 2,000"),
        ("a.csv", lambda: f"id\n{'9' * 1_000_001}\n", "a.csv, line 2"),
        ("a.jsonl", lambda: f'{{"payer_name": {"[" * 128}{"]" * 128}}}', "128 deep"),
    ],
)
def test_a_file_that_would_lose_a_value_or_is_past_a_limit_is_refused(warehouse, name, content, said):
    warehouse.put(name, content())
    outcome = warehouse.perform(import_(name))
    assert (outcome.state, said in outcome.reason, loaded(warehouse)) == ("failed", True, []), outcome.reason


def test_all_the_empty_columns_of_a_spreadsheet_are_no_columns(warehouse):
    warehouse.put("a.csv", CLEAN.replace("\n", "," * 16_000 + "\n"))
    warehouse.perform(import_("a.csv"))
    assert loaded(warehouse) == LOADED


def test_a_manifest_that_is_too_large_is_not_passed_over_and_anothers_broken_one_is(warehouse):
    warehouse.put("a.csv", CLEAN)
    warehouse.put("all.manifest", '{"files": [{"name": "a.csv", "records": 5}]}' + " " * (16 << 20))
    assert "larger than 16 MiB" in warehouse.perform(import_("a.csv")).reason
    warehouse.put("all.manifest", '{"files": [{"name": "data.csv"')
    own = warehouse.put("a_812.manifest.json", "")
    assert "is not JSON" in warehouse.perform(import_("a.csv")).reason
    own.unlink()
    assert warehouse.perform(import_("a.csv")).state == "succeeded"


@only_on("postgresql")
def test_a_json_column_gets_each_value_of_json_lines_as_it_is(warehouse):
    warehouse.do("CREATE TABLE documents (n serial, doc jsonb)")
    values = ['"123"', "123", "1.50", '"text"', "true", '{"a": ["1", 1]}']
    warehouse.put("a.jsonl", "".join(f'{{"doc": {value}}}\n' for value in values))
    warehouse.perform(import_("a.jsonl", "documents"))
    assert warehouse.rows("SELECT doc::text FROM documents ORDER BY n") == [(value,) for value in values]
