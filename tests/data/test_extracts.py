import csv
import gzip
import hashlib
import json
import zipfile

import pytest
from lxml import etree

from orchestrator.actions.parameters import Unmappable
from orchestrator.data.storage import host
from tests.support.site import orchestration, parameter
from tests.support.warehouse import OUT, extract, import_, numbers, only_on

ALL = "SELECT * FROM t ORDER BY id"
COLUMNS = "(id integer, name text, amount numeric(12, 2), day date)"
WIDTHS = (
    '<column name="id" width="3" align="zeros"/><column name="name" width="12"/>'
    '<column name="amount" width="7" align="right"/><column name="day" width="10"/>'
)
HOSTILE = """=1+1, "é" <&>\r\n\\.\t%s ]]>"""


@pytest.fixture(autouse=True)
def tables(warehouse):
    warehouse.do(
        f"CREATE TABLE t {COLUMNS}",
        f"CREATE TABLE copy {COLUMNS}",
        "INSERT INTO t VALUES (1, 'Zoë', -12.25, '2027-01-31'), (2, NULL, NULL, NULL)",
    )


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("a.csv", {}, "id,name,amount,day\n1,Zoë,-12.25,2027-01-31\n2,,,\n"),
        ("a.tsv", {"header": "false", "line_end": "crlf"}, "1\tZoë\t-12.25\t2027-01-31\r\n2\t\t\t\r\n"),
        (
            "a.txt",
            {"format": "csv", "delimiter": ";", "more": '<column name="id" header="No"/>'},
            "No;name;amount;day\n1;Zoë;-12.25;2027-01-31\n2;;;\n",
        ),
        (
            "a.jsonl",
            {},
            '{"id":1,"name":"Zoë","amount":-12.25,"day":"2027-01-31"}\n{"id":2,"name":null,"amount":null,"day":null}\n',
        ),
        ("a.dat", {"more": WIDTHS, "encoding": "windows-1252"}, f"001Zoë          -12.252027-01-31\n002{' ' * 29}\n"),
    ],
    ids=["csv", "tsv", "semicolons", "jsonl", "fixed"],
)
def test_each_format_is_written_exactly_and_read_back(warehouse, name, options, expected):
    outcome = warehouse.perform(extract(ALL, name, **options))
    assert (outcome.outputs["Records"], warehouse.names()) == (2, [name])
    assert (warehouse.folder / name).read_bytes().decode(options.get("encoding", "utf-8")) == expected
    reading = {key: value for key, value in options.items() if key != "line_end"}
    if "header" in options:
        reading["more"] = "".join(f'<column name="{each}"/>' for each in ("id", "name", "amount", "day"))
    assert warehouse.perform(import_(name, "copy", **reading)).state == "succeeded"
    assert warehouse.rows(ALL.replace(" t ", " copy ")) == warehouse.rows(ALL)


@pytest.mark.parametrize(
    ("name", "root"),
    [
        ("a.csv.gz", ""),
        ("a.jsonl.zip", ""),
        ("a.xml.gz", ""),
        ("a.xml", "suppress"),
        ("a.json", ""),
        ("a.xlsx", ""),
        ("a.xlsx.zip", ""),
    ],
)
def test_any_text_survives_the_way_out_and_back(warehouse, name, root):
    literal = HOSTILE.replace("\\", "\\\\") if warehouse.kind == "mariadb" else HOSTILE
    warehouse.do(f"INSERT INTO t VALUES (3, '{literal}', 0, NULL), (4, 'a\rb', 1, NULL)")
    assert warehouse.perform(extract(ALL, name, manifestOption="Y"), xmlRootName=root).state == "succeeded"
    assert warehouse.perform(import_("*", "copy", manifestOption="Y")).reason == "loaded 4 records from 1 file"
    assert warehouse.rows(ALL.replace(" t ", " copy ")) == warehouse.rows(ALL)
    assert warehouse.rows("SELECT name FROM copy WHERE id = 3") == [(HOSTILE,)]


def test_a_request_overrides_the_root_and_the_manifest(warehouse):
    action = extract(
        ALL,
        "{batchCode}_{batchNumber}_{rerunNumber}_{due_date:%Y%m%d}.xml.gz",
        xmlRootName="suppress",
        xmlRowName="pay",
    )
    warehouse.perform(action)
    [name] = warehouse.names()
    assert (name, gzip.decompress((warehouse.folder / name).read_bytes())[:9]) == (
        "JOB_7_0_20270104.xml.gz",
        b"<pay><id>",
    )
    warehouse.perform(action, xmlRootName="Payments", manifestOption="Y")
    stored = (warehouse.folder / name).read_bytes()
    assert (etree.fromstring(gzip.decompress(stored)).tag, len(etree.fromstring(gzip.decompress(stored)))) == (
        "Payments",
        2,
    )
    listed = {"name": name, "records": 2, "bytes": len(stored), "sha256": hashlib.sha256(stored).hexdigest()}
    assert json.loads((warehouse.folder / "JOB_7.manifest.json").read_text()) == {"files": [listed]}
    with pytest.raises(Unmappable, match="cannot be a name in XML"):
        warehouse.perform(action, xmlRootName="a><b")


def test_threads_share_out_every_row_once_and_are_concatenated_in_order(warehouse):
    query = f"SELECT CASE WHEN i &lt; 900 THEN i - i % 2 END AS k, i FROM ({numbers(1000)}) AS n WHERE i > :low -- all"
    more = f'<threads by="K">3</threads><parameters>{parameter("low", "0", as_="integer")}</parameters>'
    assert warehouse.perform(extract(query, "all.csv.zip", more)).outputs["Records"] == 1000
    with zipfile.ZipFile(warehouse.folder / "all.csv.zip") as archive:
        head, *rows = csv.reader(archive.read("all.csv").decode().splitlines())
    keys = [int(key) for key, _ in rows if key]
    assert (head, sorted(int(row[1]) for row in rows), keys) == (["k", "i"], list(range(1, 1001)), sorted(keys))
    assert (
        len(warehouse.perform(extract(query, "part{threadNumber}.xml", more, manifestOption="Y")).outputs["Files"]) == 3
    )
    counts = [each["records"] for each in json.loads((warehouse.folder / "JOB_7.manifest.json").read_text())["files"]]
    assert [len(etree.parse(warehouse.folder / f"part{number}.xml").getroot()) for number in (1, 2, 3)] == counts
    assert (sum(counts), min(counts) > 250) == (1000, True)


@pytest.mark.parametrize(
    ("query", "name", "options", "said"),
    [
        ("SELECT * FROM none", "a.csv", {}, "the query failed"),
        (ALL, "a.csv", {"more": WIDTHS.replace('"12"', '"2"')}, 'row 1, column "name": "Zoë" does not fit'),
        (ALL, "a.csv", {"encoding": "ascii"}, "which ascii cannot carry"),
        (ALL, "a.csv", {"overwrite": "false"}, "is already there"),
    ],
)
def test_a_failure_leaves_the_old_file_as_it_was(warehouse, query, name, options, said):
    old = warehouse.put(name, "old")
    outcome = warehouse.perform(extract(query, name, **options))
    assert (outcome.state, old.read_text()) == ("failed", "old")
    assert said in outcome.reason


@only_on("postgresql")
def test_a_query_that_fails_half_way_publishes_nothing(warehouse):
    outcome = warehouse.perform(extract("SELECT 1 / (9000 - i) AS a FROM generate_series(1, 10000) AS i", "a.csv"))
    assert (outcome.reason, "a.csv" in warehouse.names()) == ("the query failed: division by zero", False)


def test_for_a_spreadsheet_text_cannot_become_a_formula(warehouse):
    warehouse.perform(extract("SELECT '=1+1' AS a, '-5' AS b, '@x' AS c", "a.csv", for_spreadsheet="true"))
    assert (warehouse.folder / "a.csv").read_text() == "\ufeffa,b,c\n'=1+1,-5,'@x\n"


@only_on("sqlite")
@pytest.mark.parametrize("value", ["../x", "..", "/etc/x", "a\\b", ".hidden", "", "a\nb", "*"])
def test_no_value_leads_out_of_the_alias(warehouse, value):
    named = f"<parameters>{parameter('name', 'Name', 'dynamic')}</parameters>"
    with pytest.raises(Unmappable):
        warehouse.perform(extract(ALL, "{name}/a.csv", named), Name=value)
    for file in (f"{OUT}{value}/a.csv", "file-storage://files/other/a.csv", "/etc/a.csv"):
        with pytest.raises(Unmappable):
            warehouse.perform(import_("*.csv"), File=file)


@only_on("sqlite")
def test_nor_does_a_link(warehouse, local):
    warehouse.put("a.txt", "")
    (warehouse.folder / "link").symlink_to(local.put("outside/a.csv", "id\n9\n").parent)
    named = f"<parameters>{parameter('name', 'Name', 'dynamic')}</parameters>"
    for action in (extract(ALL, "{name}/a.csv", named), import_("{name}/a.csv", more=named)):
        assert "leads out of" in warehouse.perform(action, Name="link").reason


@only_on("postgresql")
def test_values_that_python_would_change_are_written_as_the_database_has_them(warehouse):
    query = "SELECT interval '1 month' AS i, '[0.12345678901234567890]'::jsonb AS j, 'NaN'::float AS f, true AS b"
    for name, settings in (("a.jsonl", {}), ("lf.csv", {}), ("crlf.csv", {"line_end": "crlf"})):
        warehouse.perform(extract(query, name, **settings))
    assert (
        warehouse.folder / "a.jsonl"
    ).read_text() == '{"i":"1 mon","j":[0.12345678901234567890],"f":"NaN","b":true}\n'
    assert (warehouse.folder / "crlf.csv").read_bytes() == (warehouse.folder / "lf.csv").read_bytes().replace(
        b"\n", b"\r\n"
    )
    warehouse.perform(extract("SELECT NULL AS n", "null.csv"))
    assert (warehouse.folder / "null.csv").read_text() == 'n\n""\n'


def test_a_file_in_a_folder_that_can_only_be_written_to_counts_as_delivered(warehouse, monkeypatch):
    def refusing_folders(path):
        if path.is_dir():
            raise PermissionError

    monkeypatch.setattr(host, "sync", refusing_folders)
    assert (warehouse.perform(extract(numbers(3), "a.csv")).state, warehouse.names()) == ("succeeded", ["a.csv"])


def test_a_key_whose_sorting_is_its_own_gives_each_row_once_and_in_order(warehouse):
    kinds = {
        "sqlite": ["text COLLATE NOCASE"],
        "mariadb": ["enum('D', 'c', 'B', 'a')"],
        "postgresql": ["citext", "letter"],
    }
    if warehouse.is_postgres:
        warehouse.do("CREATE EXTENSION citext", "CREATE TYPE letter AS ENUM ('D', 'c', 'B', 'a')")
    values = ", ".join(f"({number}, '{'aBcD'[number % 4]}')" for number in range(400))
    for declared in kinds[warehouse.kind]:
        warehouse.do(
            "DROP TABLE t", f"CREATE TABLE t (id integer, k {declared})", f"INSERT INTO t VALUES {values}, (400, NULL)"
        )
        for name in ("a.csv", "a.json", "a.xlsx"):
            assert (
                warehouse.perform(extract("SELECT * FROM t", name, '<threads by="k">4</threads>')).outputs["Records"]
                == 401
            )
        rows = list(csv.reader((warehouse.folder / "a.csv").read_text().splitlines()[1:]))
        assert sorted(int(row[0]) for row in rows) == list(range(401))
        assert [key for _, key in rows if key] == [
            key for (key,) in warehouse.rows("SELECT k FROM t ORDER BY k") if key
        ]
        assert len(json.loads((warehouse.folder / "a.json").read_text())) == 401


def test_dates_and_numbers_are_written_as_the_settings_say(warehouse):
    settings = {
        "delimiter": ";",
        "decimal": ",",
        "null": "\\N",
        "quote": "none",
        "more": '<column name="day" format="%d.%m.%Y"/>',
    }
    warehouse.perform(extract(ALL, "a.csv", **settings))
    assert (warehouse.folder / "a.csv").read_text() == "id;name;amount;day\n1;Zoë;-12,25;31.01.2027\n2;\\N;\\N;\\N\n"
    for query, said in (("'a;b'", "needs quotes"), ("'N'", "would be read as null")):
        assert (
            said
            in warehouse.perform(
                extract(f"SELECT {query} AS a", "a.csv", **settings | {"null": "N", "more": ""})
            ).reason
        )
    assert "is no date or time" in warehouse.perform(extract(ALL, "a.csv", '<column name="name" format="%Y"/>')).reason


def test_an_extract_that_would_change_the_database_is_refused(warehouse, local):
    [problem] = local.problems(warehouse.parts, orchestration("JOB", extract("DELETE FROM t RETURNING id", "a.csv")))
    query = "WITH x AS (SELECT 1) DELETE FROM t RETURNING id"
    if warehouse.is_postgres:
        warehouse.do("CREATE FUNCTION f() RETURNS integer LANGUAGE sql AS 'DELETE FROM t RETURNING id'")
    elif warehouse.kind == "mariadb":
        warehouse.do("CREATE FUNCTION f() RETURNS integer BEGIN DELETE FROM t; RETURN 1; END")
    outcome = warehouse.perform(extract(query if warehouse.kind == "sqlite" else "SELECT f()", "a.csv"))
    assert all("an extract changes nothing" in each for each in (problem, outcome.reason))
    assert ("a.csv" in warehouse.names(), len(warehouse.rows(ALL))) == (False, 2)


@pytest.mark.parametrize("more", ["", '<threads by="id">2</threads>'])
def test_a_query_may_end_in_a_semicolon_and_a_comment(warehouse, more):
    query = "SELECT id, '100%;' AS a FROM t; -- it's all\n /* ; */"
    assert warehouse.perform(extract(query, "a.csv", more)).outputs["Records"] == 2
    assert "1,100%;\n" in (warehouse.folder / "a.csv").read_text()


@only_on("mariadb")
def test_values_that_the_driver_would_change_are_written_as_mariadb_has_them(warehouse):
    warehouse.do(
        "CREATE TABLE odd (t time, j json, b bit(3), s timestamp NULL)",
        "INSERT INTO odd VALUES ('-01:00:00', '{\"a\":\n1}', 5, '2026-07-01 12:00:00')",
        "CREATE PROCEDURE p() BEGIN SELECT 1 AS a; SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'late'; END",
    )
    for more in ("", '<threads by="b">2</threads>'):
        warehouse.perform(extract("SELECT * FROM odd", "a.jsonl", more))
        expected = '{"t":"-01:00:00","j":{"a": 1},"b":5,"s":"2026-07-01T12:00:00-04:00"}\n'
        assert (warehouse.folder / "a.jsonl").read_text() == expected
    assert "late" in warehouse.perform(extract("CALL p()", "a.csv")).reason
    warehouse.do("UPDATE odd SET s = '2026-11-01 01:30:00'")
    assert "comes twice in its zone" in warehouse.perform(extract("SELECT * FROM odd", "a.csv")).reason
    warehouse.parts = warehouse.parts.replace("</url>", "?init_command=SET time_zone='%2B00:00'</url>", 1)
    assert warehouse.perform(extract("SELECT * FROM odd", "a.csv")).state == "succeeded"


@only_on("postgresql")
@pytest.mark.parametrize("key", ["random()", "row_number() OVER (ORDER BY random())"])
def test_threads_on_a_key_that_changes_give_each_row_once(warehouse, key):
    query = f"SELECT i, {key} AS x FROM generate_series(1, 200) AS i"
    warehouse.perform(extract(query, "a.jsonl", '<threads by="x">2</threads>'))
    lines = (warehouse.folder / "a.jsonl").read_text().splitlines()
    assert sorted(json.loads(line)["i"] for line in lines) == list(range(1, 201))


def test_an_import_that_follows_an_extract_takes_all_its_parts(warehouse):
    written = warehouse.perform(extract(ALL, "p{threadNumber}.csv", '<threads by="id">2</threads>')).outputs
    assert warehouse.perform(import_("p*.csv", "copy"), **written).outputs["Records"] == 2
    unrelated = warehouse.perform(extract(ALL, "backup.csv")).outputs
    assert warehouse.perform(import_("p*.csv", "copy"), **unrelated).state == "succeeded"
