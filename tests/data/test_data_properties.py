"""For random types and texts, a file is refused or reads back equal, and every extract imports to the same rows."""

import csv
import io
import os
import random
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from tests.support.warehouse import extract, import_

SEEDS = range(int(os.environ.get("SEEDS", "2")))
ZONE = "Europe/Berlin"
SIGNS = "ab 0\t\n\r,;|\"'\\%=<&_é€😀\u2028"


def digits(rng, most):
    return "".join(rng.choices("0123456789" if rng.random() < 0.7 else "09", k=rng.randint(0, most)))


def a_number(rng):
    """Its text, and its value."""
    size = rng.choice((2, 4, 9, 20))
    value = Decimal(f"{rng.choice('+-')}0{digits(rng, size)}.{digits(rng, rng.choice((0, 2, size)))}")
    plain = f"{value:f}"
    grouped = f"{value.copy_abs():,f}"
    return rng.choice((plain, plain, f"{value:e}", f" {plain} ", f"${grouped}{'-' * (value < 0)}")), value


def read_number(text):
    return Decimal(re.sub("[$,]", "", text))


def a_time(rng, *, has_zone):
    wall = datetime(rng.choice((1950, 1999, 2026)), 1, 1) + timedelta(seconds=rng.randrange(365 * 86400))  # noqa: DTZ001
    wall = rng.choice((wall, wall.replace(hour=23, minute=59, second=59), wall.replace(2026, 10, 25, 2)))
    fraction, offset = digits(rng, rng.choice((0, 3, 8))), rng.choice(("", "", "Z", "+05:30"))
    day = rng.choice(("%Y-%m-%d ", "%Y-%m-%dT", "%d.%m.%Y ", "%d %b %Y "))
    text = f"{wall:{day}%H:%M:%S}{'.' * bool(fraction)}{fraction}{offset}"
    if has_zone and not offset:
        return text, (wall.replace(tzinfo=ZoneInfo(ZONE)).astimezone(UTC), fraction.rstrip("0"))
    return text, (datetime.fromisoformat(f"{wall}{offset}"), fraction.rstrip("0"))


def read_time(text, *, has_zone):
    wall, fraction, offset = re.fullmatch(r"(.{19})(?:\.(\d+))?(.*)", text).groups("")
    return datetime.fromisoformat(wall + (offset or "Z" * has_zone)), fraction.rstrip("0")


def a_text(rng):
    text = rng.choice(("".join(rng.choices(SIGNS, k=rng.randint(1, 6))), f"0{digits(rng, 3)}", "NULL", "\\N", "1e3"))
    return text, text


def types_of(kind, rng):
    """Each with how to make a value for it, and how to read one back."""
    scale, precision, length = rng.randint(0, 6), rng.randint(0, 6), rng.randint(1, 5)
    numbers = ["smallint", "bigint", f"numeric({scale + rng.randint(1, 20)}, {scale})", "real", "double precision"]
    texts, walls, instants = ["text", f"varchar({length})"], [f"datetime({precision})"], []
    if kind == "postgresql":
        numbers, walls, instants = (
            [*numbers, "numeric", "money"],
            [f"timestamp({precision})"],
            [f"timestamptz({precision})"],
        )
    elif kind == "mariadb":
        numbers, instants = (
            [*numbers, "float", f"double(20, {scale})", "int unsigned"],
            [f"timestamp({precision}) NULL"],
        )
    else:
        texts.append("string")
    yield from ((each, a_number, read_number) for each in numbers)
    yield from ((each, a_text, str) for each in texts)
    yield from (
        (each, lambda rng: a_time(rng, has_zone=False), lambda text: read_time(text, has_zone=False)) for each in walls
    )
    yield from (
        (each, lambda rng: a_time(rng, has_zone=True), lambda text: read_time(text, has_zone=True)) for each in instants
    )


def check_round_trips(warehouse, declared, read, *, is_text):
    # Only a word for null tells it from empty text in CSV, and only <quote> settles a TSV's line breaks.
    files = {"a.csv": {}, "a.tsv": {"quote": '"'}, "a.jsonl": {}, "a.json": {}, "a.xml": {}, "a.xlsx": {}}
    files["b.csv"] = {"delimiter": ";", "decimal": ",", "null": "(null)"}
    if is_text:
        warehouse.do("INSERT INTO t VALUES (100, '')")
        files = {
            name: each | {"null": "(null)"} if name.endswith(("sv", "sx")) else each for name, each in files.items()
        }
    for name, settings in files.items():
        warehouse.do("DELETE FROM copy", "DROP TABLE IF EXISTS orchestrator_imports")
        reasons = [
            warehouse.perform(each).reason
            for each in (extract("SELECT * FROM t", name, **settings), import_(name, "copy", **settings))
        ]
        copied, own = ([each and read(each) for each in warehouse.texts(table)] for table in ("copy", "t"))
        assert copied == own, (declared, name, reasons)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_value_is_refused_or_reads_back_equal_and_survives_every_format(warehouse, seed):
    rng, warehouse.zone, loaded, refused = random.Random(seed), ZONE, 0, 0
    for declared, make, read in types_of(warehouse.kind, rng):
        for table in ("t", "copy"):
            warehouse.do(f"DROP TABLE IF EXISTS {table}", f"CREATE TABLE {table} (id integer, v {declared})")
        warehouse.do("INSERT INTO t VALUES (0, NULL)", "DROP TABLE IF EXISTS orchestrator_imports")
        for number in range(1, 200):
            if number > 10 and len(warehouse.texts()) > 1:
                break
            text, value = make(rng)
            csv.writer(buffer := io.StringIO()).writerows([("id", "v"), (number, text)])
            warehouse.put(name := f"{number}.csv", buffer.getvalue())
            before, outcome = warehouse.texts(), warehouse.perform(import_(name, decimal="."))
            if outcome.state == "succeeded":
                loaded += 1
                assert [read(each) for each in warehouse.texts()[len(before) :]] == [value], (declared, text)
            else:
                refused += 1
                assert (outcome.reason.startswith(f"{name}, line 2"), warehouse.texts()) == (True, before), (
                    outcome.reason
                )
        assert len(warehouse.texts()) > 1, f"{declared} takes no value"
        check_round_trips(warehouse, declared, read, is_text=make is a_text)
    assert loaded > refused / 2 > 0


@pytest.mark.parametrize("seed", SEEDS)
def test_a_file_from_any_country_is_refused_or_reads_back_equal_with_no_setting(warehouse, seed):
    """Spreadsheets with a decimal comma save semicolons."""
    warehouse.do("CREATE TABLE t (id integer, n integer, v numeric(12, 2), w numeric(12, 3), day date)")
    rng, states = random.Random(seed), set()
    for _ in range(40):
        delimiter, signs = rng.choice(((",", ",."), ("\t", ",."), (";", ",."), (";", ".,"), (";", " ,")))
        grouping, day_format = rng.choice((",", "")), rng.choice(("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"))
        rows = [
            (
                number,
                *(Decimal(rng.randrange(10 ** rng.randint(1, 7))).scaleb(-scale) for scale in (0, 2, 3)),
                date(2027, 1, 1) + timedelta(rng.randrange(365)),
            )
            for number in range(rng.choice((1, 2, 3, 3000)))
        ]
        spelt = [
            [
                *(f"{Decimal(each).normalize():{grouping}f}".translate(str.maketrans(",.", signs)) for each in row[:4]),
                f"{row[4]:{day_format}}",
            ]
            for row in rows
        ]
        csv.writer(buffer := io.StringIO(), delimiter=delimiter).writerows([("id", "n", "v", "w", "day"), *spelt])
        states.add(state := (outcome := warehouse.load(buffer.getvalue())).state)
        found = [
            (*(Decimal(str(each)) for each in row[:4]), date.fromisoformat(str(row[4])))
            for row in warehouse.rows("SELECT * FROM t ORDER BY id")
        ]
        assert found == (rows if state == "succeeded" else []), spelt[:3]
        assert state == "succeeded" or "is ambiguous" in outcome.reason
    assert states == {"succeeded", "failed"}


SAMPLES = {
    "postgresql": {
        "boolean": "true",
        "bytea": "'\\x00ff'",
        "numeric": "'NaN'",
        "float8": "'-Infinity'",
        "date": "'0044-03-15 BC'",
        "timestamp": "'infinity'",
        "timestamptz": "'1880-01-01 12:00+00'",
        "time": "'24:00'",
        "timetz": "'10:00+05:30'",
        "interval": "'-1 mon 2 days -00:00:03.5'",
        "money": "-1234.5",
        "jsonb": """'{"a": [0.12345678901234567890, "\\n"]}'""",
        "json": "'\"text\"'",
        "text[]": "ARRAY['a,\"', NULL, 'NULL', '']",
        "numeric[]": "'{{1.50},{NaN}}'",
        "bytea[]": "ARRAY['\\x00'::bytea]",
        "jsonb[]": "ARRAY['{\"a\": 1}'::jsonb, '[1]']",
        "timestamptz[]": "'{2026-01-01 10:00+02}'",
        "int4range": "'[1,5]'",
        "tsrange": "'[2026-01-01,infinity)'",
        "uuid": "gen_random_uuid()",
        "inet": "'10.0.0.1/8'",
        "macaddr": "'08:00:2b:01:02:03'",
        "point": "'(1.5,2)'",
        "box[]": "ARRAY['(1,1),(0,0)'::box, '(2,2),(0,0)']",
        "varbit": "'0101'",
        "xml": "'<a>b</a>'",
        "tsvector": "'a b'",
    },
    "mariadb": {
        "boolean": "true",
        "longblob": "x'00ff'",
        "bit(9)": "257",
        "time(2)": "'-01:00:00.25'",
        "date": "'0000-00-00'",
        "year": "2026",
        "timestamp NULL": "'2026-11-01 03:00:00'",
        "json": """'{"a":[0.12345678901234567890]}'""",
        "enum('b', 'a')": "'a'",
        "set('b', 'a')": "'a,b'",
        "uuid": "uuid()",
        "point": "Point(1, 2)",
    },
    "sqlite": {"boolean": "1", "blob": "x'00ff'", "real": "9e999", "time": "'10:00:00'", "json": """'{"a": 1}'"""},
}


def test_every_other_type_survives_every_format(warehouse):
    samples = SAMPLES[warehouse.kind]
    columns = ", ".join(f"c{number} {declared}" for number, declared in enumerate(samples))
    warehouse.do(*(f"CREATE TABLE {table} (id integer, {columns})" for table in ("t", "copy")))
    warehouse.do(f"INSERT INTO t VALUES (1, {', '.join(samples.values())})", "INSERT INTO t (id) VALUES (2)")
    if warehouse.is_postgres:
        database = f"ALTER DATABASE {warehouse.engine.url.database} SET"
        warehouse.do(f"{database} TimeZone = 'Europe/Berlin'", f"{database} IntervalStyle = sql_standard")
    everything = "SELECT * FROM t ORDER BY id"
    for name in ("a.csv", "a.jsonl", "a.json", "a.xml", "a.xlsx"):
        warehouse.do("DELETE FROM copy")
        reasons = [warehouse.perform(each).reason for each in (extract(everything, name), import_(name, "copy"))]
        for number, declared in enumerate(samples):
            column = (
                f"hex(c{number})"
                if warehouse.kind == "mariadb" and declared.startswith(("long", "bit", "point"))
                else f"c{number}"
            )
            assert warehouse.texts("copy", column) == warehouse.texts("t", column), (declared, name, reasons)
