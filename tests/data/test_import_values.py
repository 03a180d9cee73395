"""A value arrives as written, or its file is refused with its line and its column."""

import csv
import io
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from sqlalchemy import types
from sqlalchemy.dialects import mssql, oracle

from orchestrator.data.backends.other import column_type
from orchestrator.data.columns.base import Notation
from tests.support.warehouse import import_, only_on

REFUSED = object()
POSTGRESQL = {
    "money": {"12.50": "$12.50", "$1,250.00": "$1,250.00", "0.6116": REFUSED},
    "timestamp(0)": {"2026-12-31 23:59:59.997": REFUSED, "2026-12-31 23:59:59.000": "2026-12-31 23:59:59"},
    "timestamp": dict.fromkeys(
        ("2026-12-31 23:59:59.9999999", "2026-12-31 23:59:60", "2026-12-31 24:00:00", "now", "2026-12-31T10:00:00Z"),
        REFUSED,
    )
    | {"infinity": "infinity", "0044-03-15 12:00:00 BC": "0044-03-15 12:00:00 BC"},
    "timestamptz": {
        "2026-07-01 12:00:00": "2026-07-01 10:00:00+00",
        "2026-03-29 12:00:00": "2026-03-29 10:00:00+00",
        "2026-01-01": "2025-12-31 23:00:00+00",
        "2026-07-01T12:00:00-05:00": "2026-07-01 17:00:00+00",
        "2026-03-29 02:30:00": REFUSED,
        "2026-10-25 02:30:00": REFUSED,
    },
    "time(0)": {"1:05 PM": "13:05:00", "10:00:00.5": REFUSED, "10:00:00+02": REFUSED, "24:00:00": "24:00:00"},
    "timetz": {"10:00:00+02": "10:00:00+02", "10:00:00": REFUSED},
    "real": {"1234567.89": REFUSED, "0.1": "0.1", "16777217": REFUSED, "1e-50": REFUSED, "NaN": "NaN"},
    "double precision": {str(2**53 + 1): REFUSED, "0.30000000000000004": "0.30000000000000004", "1e400": REFUSED},
    "numeric(4, -2)": {"1200": "1200", "1250": REFUSED},
    "numeric(3)": {"1.5": REFUSED, "1000": REFUSED, "12.0": "12"},
    "numeric": {"1.23457E+12": REFUSED, "1e3": "1000", "1.50": "1.50"},
    "smallint": {"40000": REFUSED, "1.5": REFUSED, "007": "7", "1e+02": "100"},
    "varchar(3)": {"abc ": REFUSED, " a ": " a "},
    "cents": {"1.239": REFUSED, "1.23": "1.23"},
    "numeric[]": {'["1,250"]': REFUSED, "[1e200000000]": REFUSED},
    "cents[]": {"{1.239}": REFUSED, "[1.5, null]": "{1.50,NULL}"},
    "varchar(2)[]": {'["a,", "\\"", "NULL"]': REFUSED, '["a,", "\\""]': '{"a,","\\""}', '{"a  "}': REFUSED},
    "integer[]": {"[[1,2],[3,4]]": "{{1,2},{3,4}}", "{1, 2}": "{1,2}", "[]": "{}", "1": REFUSED, "[1.5]": REFUSED},
    "tstzrange": {"[2026-07-01 12:00,)": '["2026-07-01 10:00:00+00",)'},
    "daterange": {"[2026-07-01 12:00,)": REFUSED, "empty": "empty"},
    "interval": {
        "P1DT2H": "1 day 02:00:00",
        "90 minutes": "01:30:00",
        "5": REFUSED,
        "1.000000s " * 30 + "x": REFUSED,
        "0.0000001 s": REFUSED,
    },
    "interval year to month": {"1 year 2 days": REFUSED, "14 months": "1 year 2 mons"},
    "jsonb": {'{"a": 1, "a": 2}': REFUSED, '{"a":1.50}': '{"a": 1.50}', "text": REFUSED},
    "bytea": {"\\x00ff": "\\x00ff", "cafe": REFUSED},
    "boolean": {"WAHR": "t", "tr": REFUSED},
    "mood": {"sad": "sad", "SAD": REFUSED},
    "uuid": {"{A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11}": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"},
    "cidr": {"10.1.0.0/16": "10.1.0.0/16", "10": REFUSED},
    '"char"': {"ab": REFUSED, "a": "a"},
    "name": {"n" * 64: REFUSED},
    "oid": {"-1": REFUSED},
    "bit(3)": {"101": "101", "1011": REFUSED},
    "pair": {"(1.23,a)": "(1.23,a)", "(1.239,a)": REFUSED, "nonsense": REFUSED},
    "point": {"(0.1,2)": "(0.1,2)", "(0.12345678901234567890,2)": REFUSED},
}
MARIADB = {
    "boolean": {"true": "1", "FALSE": "0", "2": "2"},
    "tinyint": {"300": REFUSED, "true": REFUSED},
    "bigint unsigned": {str(2**64 - 1): str(2**64 - 1), "-1": REFUSED},
    "decimal(5, 2)": {"1.239": REFUSED, "1000": REFUSED, "1.2300": "1.23"},
    "float": {"1234567": REFUSED, "0.1": "0.1", "NaN": REFUSED},
    "double(8, 2)": {"1.239": REFUSED, "1.25": "1.25"},
    "datetime": {"2026-12-31 23:59:59.997": REFUSED, "0000-00-00 00:00:00": "0000-00-00 00:00:00"},
    "datetime(3)": {"2026-12-31T23:59:59.997": "2026-12-31 23:59:59.997"},
    "timestamp NULL": {
        "2026-07-01 12:00:00": "2026-07-01 10:00:00",
        "2026-11-01T06:30:00Z": "2026-11-01 06:30:00",
        "1960-01-01 00:00:00": REFUSED,
    },
    "timestamp NOT NULL": {"": REFUSED},
    "time": {"-01:00:00": "-01:00:00", "838:00:00": "838:00:00", "900:00:00": REFUSED, "1112": REFUSED},
    "year": {"2026": "2026", "26": REFUSED, "0026": REFUSED, "1800": REFUSED},
    "varchar(3)": {"abcd": REFUSED, "abc ": REFUSED, "'\\": "'\\"},
    "tinytext": {"é" * 200: REFUSED, "a" * 255 + " ": REFUSED},
    "varchar(3) CHARACTER SET latin1": {"€": "€", "ł": REFUSED},
    "enum('a', 'it''s', '1x')": {"it's": "it's", "A": REFUSED, "1": REFUSED},
    "set('a', 'b')": {"a,b": "a,b", "a,a": REFUSED, "3": REFUSED},
    "longblob": {"\\x6162": "ab"},
    "binary(3)": {"\\x6162": REFUSED},
    "bit(7)": {"97": "a", "128": REFUSED},
    "json": {'{"a": 1}': '{"a": 1}', "text": REFUSED},
    "inet6": {"::FFFF": "::ffff", "x": REFUSED},
}
SQLITE = {
    "integer": {str(2**63): REFUSED, "1.5": REFUSED},
    "real": {str(2**53 + 1): REFUSED, "0.1": "0.1", "NaN": REFUSED, "inf": "inf"},
    "decimal(30, 2)": {"12345678901234567.89": REFUSED, str(2**53 + 1): str(2**53 + 1), "1.50": "1.5"},
    "string": {"007": REFUSED, "1e3": REFUSED, "7": "7", "A7": "A7"},
    "uuid": {"12345678e123": REFUSED},
    "point": {"(1,2)": "(1,2)", "1.0": REFUSED},
    "": {"007": "007"},
    "datetime": {"2026-12-31T23:59:59.9999999+01:00": "2026-12-31 23:59:59.9999999+01:00"},
    "blob": {"\\x00": b"\0"},
}
EVERYWHERE = {
    "numeric(12, 2)": dict.fromkeys(
        ("-1234.56", "1,234.56-", "($1,234.56)", "-1 234.56 €", "\u22121'234.56", "-1.234,56"), "-1234.56"
    )
    | dict.fromkeys(("12%", "10.-12", "50, -", "1.2.3", "50¢", "--1", "1,23,4", "#N/A", "1 2"), REFUSED),
    "date": dict.fromkeys(
        (
            "31 Jan 2027",
            "January 31st, 2027",
            "31-JAN-2027",
            "2027/1/31",
            "31.01.2027",
            "31/01/2027",
            "1/31/2027",
            "20270131",
            "31. Jänner 2027",
            "31 de enero de 2027",
            "2027. 01. 31.",
            "2027年1月31日",
            "2027-01-31+01:00",
            "2027-W04-7",
        ),
        "2027-01-31",
    )
    | dict.fromkeys(("03/04/2026", "31.01.27", "46418", "30.02.2027", "2027-01-31 10:00", "today", "2027-01"), REFUSED),
}


def as_csv(*rows, **options):
    csv.writer(buffer := io.StringIO(), **options).writerows(rows)
    return buffer.getvalue()


def test_each_type_takes_a_value_unchanged_or_refuses_it(warehouse):
    warehouse.zone = "Europe/Berlin"
    if warehouse.is_postgres:
        warehouse.do(
            "CREATE DOMAIN exact AS numeric(5, 2)",
            "CREATE DOMAIN cents AS exact",
            "CREATE TYPE mood AS ENUM ('sad')",
            "CREATE TYPE pair AS (n cents, s text)",
        )
    cases = {"postgresql": POSTGRESQL, "mariadb": MARIADB, "sqlite": SQLITE}[warehouse.kind] | EVERYWHERE
    wrong = []
    for declared, expectations in cases.items():
        warehouse.do("DROP TABLE IF EXISTS t", f"CREATE TABLE t (id integer, v {declared})")
        for text, expected in expectations.items():
            reason = warehouse.load(as_csv(("id", "v"), (1, text))).reason
            is_refused = reason.startswith('a.csv, line 2, column "v": ')
            if (is_refused, warehouse.texts()) != ((True, []) if expected is REFUSED else (False, [expected])):
                wrong.append(f"{declared} {text!r}: {warehouse.texts()} {reason}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    ("rows", "settings", "expected"),
    [
        ("n;v\n2.000;1\n", {}, "is ambiguous: it may be 2.000 or 2000; set <decimal>"),
        ("n,v\n2.000,1\n", {}, "is ambiguous"),
        ('n,v\n"1,234",1\n', {}, "is ambiguous"),
        ("n;v\n1;1.234\n", {}, "is ambiguous"),
        ("n;v\n1;12,5\n2;3.5\n", {}, "the file has numbers with each decimal sign"),
        ("n;v\n1;12,5\n", {"decimal": "."}, "set <decimal>,</decimal>"),
        ("n;v\n1;$5\n2;€5\n", {}, "is not in $"),
        ("n;v\n2.000;12,50\n", {}, [(2000, "12.5")]),
        ("n;v\n2.000;0.500\n", {}, "is ambiguous"),
        ("n;v\n2.000;1.250\n0.000;1\n", {}, [(0, "1"), (2, "1.25")]),
        ("n;v\n1;1.200,-\n2;€ 50,-\n", {}, [(1, "1200"), (2, "50")]),
        ('n,v\n1,1.250\n2,"7,5"\n', {}, "is ambiguous"),
        ("n;v\n7,0;1.125\n", {}, "is ambiguous"),
        ("n;v\n2.000;1\n", {"decimal": ","}, [(2000, "1")]),
        ('n,v\n"1,234",1.234\n', {"decimal": "."}, [(1234, "1.234")]),
        ("n,v\n1,1.234\n", {}, [(1, "1.234")]),
        ("n\tv\n" + "1\t1.234\n" * 20_000 + "2\t1.001,5\n", {}, [(1, "1234"), (2, "1001.5")]),
    ],
    ids=lambda each: repr(each)[:30],
)
def test_the_decimal_sign_is_the_one_that_the_file_proves(warehouse, rows, settings, expected):
    warehouse.do("CREATE TABLE t (n integer, v numeric(12, 3))")
    reason = warehouse.load(rows, **settings).reason
    found = [(n, Decimal(str(v))) for n, v in warehouse.rows("SELECT DISTINCT * FROM t ORDER BY n")]
    assert (
        (expected in reason and not found)
        if isinstance(expected, str)
        else found == [(n, Decimal(v)) for n, v in expected]
    )


def test_a_number_of_json_keeps_its_point_whatever_the_setting(warehouse):
    warehouse.do("CREATE TABLE t (id integer, v numeric(12, 3))")
    warehouse.load('{"id": 1, "v": 1.234}\n{"id": 2, "v": "1.234"}', "a.jsonl", decimal=",")
    assert list(map(float, warehouse.texts())) == [1.234, 1234]


def test_a_column_shows_whether_its_day_comes_first(warehouse):
    warehouse.do("CREATE TABLE t (id integer, v date)")
    for last, third in (("31/01/2026", "2026-04-03"), ("1/31/2026", "2026-03-04")):
        warehouse.load(f"id,v\n1,03/04/2026\n2,{last}\n")
        assert warehouse.texts() == [third, "2026-01-31"]
    assert 'format="%d/%m/%Y"' in warehouse.load("id,v\n1,31/01/2026\n2,01/31/2026\n").reason


@only_on("postgresql")
def test_a_format_neither_guesses_nor_shifts(warehouse):
    warehouse.zone = "Europe/Berlin"
    warehouse.do("CREATE TABLE t (id integer, v timestamptz)")
    for layout, text, expected in (
        ("%FT%TZ", "2026-07-01T12:00:00Z", ["2026-07-01 12:00:00+00"]),
        ("%-d.%-m.%y %R", "1.7.26 12:00", ["2026-07-01 10:00:00+00"]),
        ("%Y%m%d", "2026111", []),
        ("%Y-%j", "2026-366", []),
        ("%F %R UTC+1", "2026-01-01 10:00 UTC+1", []),
    ):
        warehouse.load(f"id,v\n1,{text}\n", more=f'<column name="v" format="{layout}"/>')
        assert warehouse.texts() == expected
    assert "holds no dates" in warehouse.load("id\n1\n", more='<column name="v" format="%H:%M"/>').reason
    assert "holds no dates" in warehouse.load("id\n1\n", more='<column name="id" format="%Y"/>').reason


@only_on("postgresql")
def test_money_follows_the_files_decimal_sign(warehouse):
    warehouse.do("CREATE TABLE t (id integer, v money)")
    warehouse.load("id;v\n1;12,50\n", decimal=",")
    assert warehouse.texts() == ["$12.50"]


def test_an_orphan_is_refused_and_a_row_may_refer_to_its_own_table(warehouse):
    warehouse.do("CREATE TABLE t (id integer PRIMARY KEY, boss integer, FOREIGN KEY (boss) REFERENCES t (id))")
    assert 'line 3, column "boss": the database refused it' in warehouse.load("id,boss\n1,1\n2,9\n").reason.replace(
        "id, boss", "boss"
    )
    assert warehouse.load("id,boss\n1,\n2,1\n").outputs["Records"] == 2


@only_on("sqlite", "postgresql")
def test_a_file_that_is_refused_at_its_commit_holds_up_no_other(warehouse):
    warehouse.do("CREATE TABLE t (id integer PRIMARY KEY, boss integer REFERENCES t DEFERRABLE INITIALLY DEFERRED)")
    warehouse.put("a.csv", "id,boss\n1,9\n")
    warehouse.put("b.csv", "id,boss\n2,3\n3,\n")
    assert warehouse.perform(import_("*.csv")).reason.startswith("a.csv: the database refused it")
    assert warehouse.texts(column="id") == ["2", "3"]


@only_on("mariadb")
def test_a_table_that_cannot_roll_back_is_refused_however_it_is_reached(warehouse):
    warehouse.do(
        "CREATE TABLE old (id integer) ENGINE=MyISAM",
        "CREATE VIEW seen AS SELECT * FROM old",
        "CREATE TABLE t (id integer AUTO_INCREMENT PRIMARY KEY)",
        "CREATE TABLE copied (id integer)",
        "CREATE VIEW far AS SELECT * FROM seen",
        "CREATE PROCEDURE keep(n integer) INSERT INTO old VALUES (n)",
        "CREATE TRIGGER copying AFTER INSERT ON copied FOR EACH ROW CALL keep(NEW.id)",
    )
    for table in ("old", "far", "copied"):
        assert "old has the engine MyISAM, which cannot roll back" in warehouse.load("id\n1\nx\n", table=table).reason
    assert (warehouse.load("id\n0\n").state, warehouse.rows("SELECT * FROM t UNION ALL SELECT * FROM old")) == (
        "succeeded",
        [(0,)],
    )


@only_on("mariadb")
def test_such_a_table_that_the_user_cannot_see_gets_one_row_and_the_run_says_so(warehouse):
    own = warehouse.engine.url.database
    warehouse.do(
        f"CREATE DATABASE {own}_hidden",
        f"CREATE TABLE {own}_hidden.old (id integer) ENGINE=MyISAM",
        f"CREATE VIEW t AS SELECT * FROM {own}_hidden.old",
        f"CREATE USER {own} IDENTIFIED BY 'not-shown'",
        f"GRANT SELECT, INSERT, UPDATE, CREATE, INDEX ON {own}.* TO {own}",
    )
    warehouse.parts = warehouse.parts.replace("//test@", f"//{own}@")
    reason = warehouse.load("id\n1\n2\n").reason
    assert (reason.endswith("in a table without transactions stays"), warehouse.texts(column="id")) == (True, ["1"])


@only_on("postgresql", "mariadb")
def test_a_url_can_turn_off_neither_rollbacks_nor_unicode(warehouse):
    warehouse.do("CREATE TABLE t (id integer, v text)")
    option = "client_encoding" if warehouse.is_postgres else "charset"
    warehouse.parts = warehouse.parts.replace("</url>", f"?autocommit=true&amp;{option}=latin1</url>", 1)
    assert (warehouse.load("id,v\n" + "1,a\n" * 30_000 + "x,b\n").state, warehouse.texts()) == ("failed", [])
    assert (warehouse.load("id,v\n1,😀\n").state, warehouse.texts()) == ("succeeded", ["😀"])


@only_on("sqlite", "postgresql")
def test_the_log_counts_rows_that_the_table_itself_drops(warehouse):
    if warehouse.is_postgres:
        drop = "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'"
        when = "CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.v = 'b') EXECUTE FUNCTION f()"
        warehouse.do("CREATE TABLE t (id integer, v text)", drop, when)
    else:
        warehouse.do("CREATE TABLE t (id integer UNIQUE ON CONFLICT IGNORE, v text)")
    warehouse.load("id,v\n1,a\n1,b\n")
    assert warehouse.log == ["a.csv: the table's own triggers or conflict rules took 1 of its 2 rows"]


@only_on("postgresql")
def test_what_copy_refuses_is_inserted(warehouse):
    role = warehouse.engine.url.database
    warehouse.do(
        "CREATE TABLE t (id integer, v varchar(3) DEFAULT 'new', tags text[])",
        "CREATE VIEW seen AS SELECT * FROM t",
        f"CREATE ROLE {role} LOGIN",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY own ON t USING (id < 10)",
        f"GRANT ALL ON t, seen TO {role}",
        f"GRANT ALL ON SCHEMA public TO {role}",
    )
    warehouse.parts = warehouse.parts.replace("//test@", f"//{role}@")
    warehouse.load('[{"id": 1, "v": "a%s", "tags": ["x"]}, {"id": 2}]', "a.json", "seen")
    assert warehouse.rows("SELECT * FROM t ORDER BY id") == [(1, "a%s", ["x"]), (2, "new", None)]
    assert warehouse.load("id,v\n1,a\n2,\n").outputs["Records"] == 2
    assert "line 3: the database refused it: new row violates row-level" in warehouse.load("id,v\n1,a\n20,b\n").reason


@pytest.mark.parametrize(
    ("kind", "dialect", "details", "kept", "refused"),
    [
        (oracle.NUMBER(10, 2), "oracle", (), ("12.50", "Decimal('12.50')"), "12.505"),
        (oracle.NUMBER(), "oracle", (), ("0.125", "Decimal('0.125')"), "0." + "1" * 41),
        (
            oracle.DATE(),
            "oracle",
            (),
            ("2026-01-02 03:04", "datetime.datetime(2026, 1, 2, 3, 4)"),
            "2026-01-02 03:04:05.5",
        ),
        (oracle.BINARY_FLOAT(), "oracle", (), ("0.5", "0.5"), "1234567.89"),
        (
            mssql.DATETIMEOFFSET(),
            "mssql",
            (3,),
            ("2026-01-02 03:04Z", "datetime.datetime(2026, 1, 2, 3, 4, tzinfo=datetime.timezone.utc)"),
            "2026-01-02 03:04:05.0001Z",
        ),
        (
            types.DATETIME(),
            "mssql",
            (3,),
            ("2026-01-02 03:04:05.003", "datetime.datetime(2026, 1, 2, 3, 4, 5, 3000)"),
            "2026-01-02 03:04:05.999",
        ),
        (
            mssql.SMALLDATETIME(),
            "mssql",
            (0,),
            ("2026-01-02", "datetime.datetime(2026, 1, 2, 0, 0)"),
            "2026-01-02 03:04:05",
        ),
        (mssql.MONEY(), "mssql", (), ("0.6116", "Decimal('0.6116')"), "0.61161"),
        (mssql.REAL(), "mssql", (), ("0.5", "0.5"), "1234567.89"),
        (types.VARCHAR(9), "mssql", (None, 1252), ("é", "'é'"), "ł"),
    ],
)
def test_the_types_of_oracle_and_sql_server_follow_their_dialects(kind, dialect, details, kept, refused):
    rules, notation = column_type(kind, dialect, *details), Notation(ZoneInfo("UTC"))
    assert repr(rules.in_python(rules.convert(kept[0], notation))) == kept[1]
    with pytest.raises(ValueError, match="this column"):
        rules.convert(refused, notation)
