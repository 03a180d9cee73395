"""Files as people and programs save them give the same rows as a clean one, or a message that names the cause."""

import io
import zipfile
from datetime import date, datetime, time

import pytest
import xlsxwriter
from python_calamine import CalamineWorkbook

from tests.support.warehouse import extract, import_, only_on

ROWS = [(1, "Zoë"), (2, "Bob")]
CSV = "id,name\n1,Zoë\n2,Bob\n"
RECORDS = "<r><id>1</id><name>Zoë</name></r>\n<r><id>2</id><name>Bob</name></r>"
IGNORE = '<column name="{}" ignore="true"/>'.format


def workbook(**sheets):
    with xlsxwriter.Workbook(stored := io.BytesIO(), {"default_date_format": "dd.mm.yy hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                for column, cell in enumerate(row):
                    sheet.write(number, column, *(cell if isinstance(cell, tuple) else [cell]))
    return stored.getvalue()


def ods(*rows):
    kinds = {int: 'float" office:value', date: 'date" office:date-value', str: 'string" office:string-value'}
    cells = (
        "".join(f'<table:table-cell office:value-type="{kinds[type(each)]}="{each}"/>' for each in row) for row in rows
    )
    spaces = " ".join(
        f'xmlns:{each}="urn:oasis:names:tc:opendocument:xmlns:{each}:1.0"' for each in ("office", "table")
    )
    table = "".join(f"<table:table-row>{each}</table:table-row>" for each in cells)
    with zipfile.ZipFile(stored := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="A">{table}'
            "</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    return stored.getvalue()


TABLE = [("id", "name"), *ROWS]
LOADED = [
    ("xml", "<a><b><meta><name>X</name><at>now</at></meta><rows/></b></a>", {}, []),
    ("xml", "<a><header/><r><id>1</id></r><end/></a>", {"more": IGNORE("end")}, [(1, None)]),
    ("xml", '<a><header><id>7</id><name>X</name></header><rows count="0"/></a>', {"more": IGNORE("header")}, []),
    ("csv", CSV.strip() + "\x1a\r\n\r\n", {}, ROWS),
    ("csv", 'id,name,"NA"\n\\N,NA,\n', {"null": "NA", "escape": "backslash", "more": IGNORE("NA")}, [(None, None)]),
    ("xlsx", workbook(A=[*TABLE, ("Total", "=SUM(A2:A3)")]), {"skip_last_lines": 1}, ROWS),
    ("xml", '<r><dept ref="4"/></r>', {"more": IGNORE("dept") + '<column name="id" header="dept_ref"/>'}, [(4, None)]),
    ("csv", f"Payments of May,\n,\n\n{CSV}", {}, ROWS),
    ("csv", f'"Payments, May"\nName\nCreated,2027-01-31\n{CSV}', {}, ROWS),
    ("csv", "SEP=;\r\n" + CSV.replace(",", ";"), {}, ROWS),
    ("csv", ",id,name\n0,1,Zoë\n1,2,Bob\n", {}, ROWS),
    ("csv", CSV.strip() + "\x1a", {}, ROWS),
    ("csv", CSV.replace("\n", "\r"), {}, ROWS),
    (
        "csv",
        "\ufeff1,Zoë\n2,Bob".encode("utf-16le"),
        {"encoding": "utf-16le", "header": "false", "more": '<column name="id"/><column name="name"/>'},
        ROWS,
    ),
    ("csv", f"{CSV}\nTotal,3\nEnd\n\n", {"skip_last_lines": 2}, ROWS),
    (
        "csv",
        'id,name\nNULL,\\N\n1,"NULL"\n2,\n',
        {"more": "<null>NULL</null><null>\\N</null>"},
        [(None, None), (1, "NULL"), (2, "")],
    ),
    (
        "csv",
        'id,name\n1,"a\\"b\\\\N"\n2,c\\,\\t\\\nd\n3,\\N\n',
        {"escape": "backslash"},
        [(1, 'a"b\\N'), (2, "c,\t\nd"), (3, None)],
    ),
    ("csv", 'id,name\n1,"a"\n', {"quote": "none"}, [(1, '"a"')]),
    (
        "csv",
        "id,Ref\nZoë,1\nBob,2\n",
        {"more": '<column name="name" header="id"/><column name="id" header="Ref"/>'},
        ROWS,
    ),
    (
        "tsv",
        'id\tname\n1\t27" screen\n2\t"Deluxe" kettle\n3\t"open\n',
        {},
        [(1, '27" screen'), (2, '"Deluxe" kettle'), (3, '"open')],
    ),
    ("tsv", 'id\tname\n1\t"27"" screen"\n2\t"two\nlines"\n', {}, [(1, '27" screen'), (2, "two\nlines")]),
    ("tsv", 'id\tname\n1\t"a\n2\tb"\n', {"quote": "none"}, [(1, '"a'), (2, 'b"')]),
    ("tsv", "name\na,b\n", {}, [(None, "a,b")]),
    ("json", '\ufeff[\n {"id": 1, "name": "Zoë"},\n {"ID": 2, "name": "Bob"}\n]\n', {}, ROWS),
    ("json", '{"id": 1, "name": "Zoë"}\n{"id": 2, "name": "Bob"}', {}, ROWS),
    ("json", "[]", {}, []),
    ("xml", f'<?xml version="1.0" encoding="ISO-8859-1"?><a>{RECORDS}</a>'.encode("latin-1"), {}, ROWS),
    ("xml", f'<?xml version="1.0" encoding="UTF-8"?><a>{RECORDS}</a>\x1a', {"encoding": "windows-1252"}, ROWS),
    ("xml", f'<?xml version="1.0" encoding="UTF-16"?>\n<a>{RECORDS}</a>'.encode("utf-16"), {}, ROWS),
    ("xml", f'<?xml version="1.0" encoding="utf-16"?><a>{RECORDS}</a>', {}, ROWS),
    ("xml", RECORDS.encode("cp1252"), {"encoding": "windows-1252"}, ROWS),
    (
        "xml",
        f"<a><head><id>7</id><sender>X</sender><at>now</at></head><count>2</count><body>{RECORDS}</body></a>",
        {},
        ROWS,
    ),
    ("xml", "<a><head><sender>X</sender></head><rows/></a>", {}, []),
    ("xml", f'<table name="staff">{RECORDS}</table>', {}, ROWS),
    ("xml", f"<firm>{RECORDS.replace('</r>', '<firm>X</firm></r>')}</firm>", {"more": IGNORE("firm")}, ROWS),
    ("xml", f"<a><old><l><id>8</id></l><l><id>9</id></l></old>{RECORDS}</a>", {"more": IGNORE("old")}, ROWS),
    (
        "xml",
        '<?xml version="1.0" encoding="iso-8859-1"?><r><name>€</name></r>'.encode("cp1252"),
        {"encoding": "cp1252"},
        [(None, "€")],
    ),
    ("csv", f"Staff,May\n\n{CSV}", {}, ROWS),
    ("csv", CSV.strip() + "\x1a\r\n", {}, ROWS),
    ("csv", '"",";"\n', {"header": "false", "more": '<column name="id"/><column name="name"/>'}, [(None, ";")]),
    (
        "csv",
        'id, name\n"N", "N"\n2, "a,"",b"\n3, ""\n',
        {"more": "<null>N</null><null/>"},
        [(None, "N"), (2, 'a,",b'), (3, None)],
    ),
    ("ods", ods(TABLE[0], (1, "-PT00H30M00S")), {}, [(1, "-00:30:00")]),
    ("xml", f"<a>{RECORDS}<sum><n>2</n></sum></a>", {"more": IGNORE("sum")}, ROWS),
    ("xml", RECORDS.replace("<name>", '<name lang="en">'), {}, ROWS),
    ("xml", '<r><id who="Zoë">1</id></r>', {"more": '<column name="name" header="who"/>'}, ROWS[:1]),
    ("xml", '<r><name id="44">Zoë</name></r>', {}, [(None, "Zoë")]),
    (
        "xml",
        RECORDS.replace("</r>", "<lines><r><id>8</id></r><r><id>9</id></r></lines></r>"),
        {"more": IGNORE("lines")},
        ROWS,
    ),
    ("xlsx", workbook(Notes=[["Read me"]], Data=[["May"], [], *([None, *row] for row in TABLE)], Empty=[]), {}, ROWS),
    ("xlsx", workbook(May=TABLE[:2], June=[*TABLE, ("Total", 3)]), {"sheet": "june", "skip_last_lines": 1}, ROWS),
    ("xlsx", workbook(A=[TABLE[0], (1, ("=NA()", None, "#N/A"))]), {"null": "#N/A"}, [(1, None)]),
    ("ods", ods(*TABLE), {}, ROWS),
]
REFUSED = [
    ("xml", f"<a><dept>{RECORDS}</dept></a>", {"more": IGNORE("dept")}, "<dept> is to be ignored, but"),
    ("xml", "<a><header><name>X</name></header></a>", {}, "<header> stands in no record"),
    ("xml", "<a><headcount><no>1</no></headcount></a>", {}, "no such column"),
    ("xlsx", workbook(A=[*TABLE, (("=A2", None, ""),) * 2]), {}, 'line 4, column "id": a formula has no result'),
    ("xml", "<a><emp><no>1</no></emp><errors/></a>", {}, "may be the only record"),
    ("xml", "<a><sender><name>X</name></sender><body><rows/></body></a>", {}, "may be the only record"),
    ("xml", f"<a>{RECORDS}<old>{RECORDS}</old></a>", {"more": IGNORE("old")}, "<old> is to be ignored, but"),
    ("csv", f"7,Cy\n\n{CSV}", {}, "may be data"),
    ("csv", ",name\n1007,Zoë\n2044,Bob\n", {}, "value 1 stands in a column that has no header"),
    ("tsv", 'id\tname\n1\t"a\n\n2\tb\t\n3\tc"\n', {}, "line 2: a quote here may join 4 lines"),
    ("xml", f"<a><old><l><id>9</id><who>x</who></l></old>{RECORDS}</a>", {}, "<old> stands among"),
    ("xml", "<Error><Code>Denied</Code><Resource/></Error>", {"xmlRowName": "r"}, "no record was found"),
    ("xlsx", workbook(Pay=[("No", "Who"), ROWS[0]], Sum=[["id"], [1]]), {}, "name one in <sheet>"),
    ("xlsx", workbook(A=[TABLE[0], (1, "=2*21")]), {}, 'line 2, column "name": a formula has no result'),
    ("xlsx", workbook(A=[TABLE[0], (1, datetime(1899, 12, 30, 18))]), {}, "a date or time is negative"),  # noqa: DTZ001
    ("xlsx", workbook(A=[TABLE[0], (123456789012345.6, "a")]), {}, "is not a whole number"),
    ("csv", "1,Zoë\nid,name\n2,Bob\n", {}, 'line 1: "1, Zoë" stands above the header'),
    ("csv", ",id,name\nx,1,Zoë\n", {}, "line 2: value 1 stands in a column that has no header"),
    ("csv", f"{CSV}Total\n", {}, "for a footer set <skip_last_lines>"),
    ("csv", f"\ufeff{CSV}", {"encoding": "windows-1252"}, "byte order mark of another encoding"),
    ("csv", CSV.encode("utf-16"), {}, "set <encoding>"),
    ("csv", CSV.replace("ë", "e").encode("utf-16le"), {}, "set <encoding>"),
    ("tsv", 'id\tname\n1\t"a\n2\tb\n3\tc"\n4\td\n', {}, "line 2: a quote here may join 3 lines"),
    ("tsv", 'id\tname\n1\t"Heroes"\n2\t27" screen\n', {}, "line 3: a quote here is a part of the text, but line 2"),
    ("tsv", 'id\tname\n1\ta\n2\t"cut of', {}, "line 3: unexpected end of data"),
    ("jsonl", '{"id": 1}\n{"id": 1, "id" : 2}', {}, 'line 2: the key "id" is there twice'),
    ("json", '[{"id": 1},\n{"id": 2}', {}, "line 2: a comma or the array's closing ] is missing"),
    ("json", '[{"id": 1},\n{"id": 2,\nx}]', {}, "line 3: it is not JSON"),
    ("json", '[{"id": 1}] [{"id": 2}]', {}, "something follows"),
    ("json", '[{"name": "\\ud800"}]', {}, "half of a surrogate pair"),
    ("xml", RECORDS.encode("cp1252"), {}, "set <encoding>"),
    ("xml", f"<a><s><id>7</id><name>X</name></s>{RECORDS}</a>", {}, "<s> stands among the records <r>"),
    (
        "xml",
        "<a><head><name>X</name><b>1</b><c>1</c></head><r><id>1</id></r><r><id>2</id></r></a>",
        {},
        "<head> stands among",
    ),
    ("xml", f"<a>{RECORDS}<refund><key>3</key></refund></a>", {}, "<refund> stands among"),
    ("xml", f"<a>{RECORDS}</a>", {"xmlRowName": "row"}, "stands among the records <row>"),
    ("xml", "<r><id>1</id><lines><n>1</n></lines></r>", {}, 'add <column name="lines" ignore="true"/>'),
    ("xlsx", workbook(May=TABLE, June=TABLE), {}, 'the sheets "May", "June" of a.xlsx may each hold the rows'),
    ("xlsx", workbook(May=TABLE), {"sheet": "Mai"}, 'did you mean "May"?'),
    (
        "xlsx",
        workbook(A=[TABLE[0], (1, ("=1/0", None, "#DIV/0!"))]),
        {},
        'line 2, column "name": the cell holds the error #DIV/0!',
    ),
    ("xlsx", workbook(A=[TABLE[0], (1, ("=A2", None, ""))]), {}, 'line 2, column "name": a formula has no result'),
    ("xlsx", workbook(A=[TABLE[0], (1, 4111111111111110)]), {}, "may have lost its last digits"),
    ("xlsx", workbook(A=TABLE), {"max_size": "1 KiB"}, "unpacks to more than"),
    ("xls", CSV, {}, "cannot be read as a workbook"),
]


@pytest.fixture
def table(warehouse):
    warehouse.do("CREATE TABLE t (id integer, name text)")


def test_ordinary_files_load(warehouse, table):
    wrong = []
    for suffix, content, settings, expected in LOADED:
        outcome = warehouse.load(content, f"a.{suffix}", **settings)
        if (outcome.state, found := warehouse.rows("SELECT * FROM t")) != ("succeeded", expected):
            wrong.append(f"{content[:150]!r}: {found} {outcome.reason}")
    assert not wrong, "\n".join(wrong)


def test_a_file_that_is_ambiguous_or_would_lose_data_is_refused(warehouse, table):
    wrong = []
    for suffix, content, settings, said in REFUSED:
        outcome = warehouse.load(content, f"a.{suffix}", **settings)
        if (outcome.state, said in outcome.reason, warehouse.rows("SELECT * FROM t")) != ("failed", True, []):
            wrong.append(f"{content[:150]!r}: {outcome.reason}")
    assert not wrong, "\n".join(wrong)


def test_rows_of_text_above_the_header_are_no_title(warehouse):
    warehouse.do("CREATE TABLE t (code text, name text, note text)")
    assert "stands above the header" in warehouse.load("E1,Zoë,\ncode,name,note\n").reason


@only_on("sqlite")
def test_large_records_are_found(warehouse, table):
    assert warehouse.load(f"<r><name>{'x' * 12_000}</name></r>" * 2000, "a.xml").outputs["Records"] == 2000


def test_the_log_says_what_was_left_out(warehouse, table):
    warehouse.load(f"May\n{CSV}Total\n", skip_last_lines=1)
    assert warehouse.log == ['a.csv: left out line 5, "Total"', 'a.csv: left out line 1 above the header, "May"']


@pytest.mark.parametrize("name", ["a.json", "a.tsv", "a.xml"])
def test_a_long_file_is_read_across_its_blocks(warehouse, table, name):
    rows = [(number, f"é\n\n{number}") for number in range(20_000)]
    start, row, between, end = {
        "a.json": ("[", '{{"id": {0}, "name": "é\\n\\n{0}"}}', ",\n\n\n", "]"),
        "a.tsv": ("id\tname\n", '{0}\t"é\n\n{0}"', "\n", ""),
        "a.xml": ("<a>", "<g><r><id>{0}</id><name>é\n\n{0}</name></r></g>", "\n", "</a>"),
    }[name]
    warehouse.load(start + between.join(row.format(number) for number, _ in rows) + end, name)
    assert warehouse.rows("SELECT * FROM t ORDER BY id") == rows
    bad = start + between.join(row.format(each) for each in [*range(15_000), "1.5"]) + end
    assert f'line {45_001 + (name == "a.tsv")}, column "id"' in warehouse.load(bad, name).reason


def test_a_cell_keeps_its_date_and_its_number(warehouse):
    moment = "timestamp" if warehouse.is_postgres else "datetime"
    warehouse.do(
        f"CREATE TABLE t (id integer, day date, at {moment}, clock time, price numeric(9, 2), "
        "rate double precision, code text)"
    )
    row = 1, date(2027, 3, 4), datetime(2027, 3, 4, 23, 59, 59), time(13, 5), 1234.560000000001, 1.234, 7  # noqa: DTZ001
    names = "id", "day", "at", "clock", "price", "rate", "code"
    warehouse.load(workbook(A=[names, row]), "a.xlsx", decimal=",", more='<column name="day" format="%m/%d/%Y"/>')
    price = "1234.560000000001" if warehouse.kind == "sqlite" else "1234.56"
    expected = ["1", "2027-03-04", "2027-03-04 23:59:59", "13:05:00", price, "1.234", "7"]
    assert [each for name in names for each in warehouse.texts(column=name)] == expected


def test_a_workbook_is_known_by_its_rows_and_each_sheet_by_itself(warehouse, table):
    warehouse.put("a.xlsx", workbook(A=TABLE[:2], B=TABLE[::2]))
    assert [warehouse.perform(import_("*.xlsx", sheet=each)).outputs["Records"] for each in "ABA"] == [1, 1, 0]
    warehouse.put("a.xlsx", workbook(A=[["May"], *TABLE]))
    assert [warehouse.perform(import_("a.xlsx", skip_lines=each)).outputs["Records"] for each in (0, 1)] == [2, 0]
    warehouse.put("a.xlsx", workbook(Notes=[["saved again"]], A=TABLE[:2], B=[*TABLE[::2], (3, "Cy")]))
    assert warehouse.perform(import_("*.xlsx", sheet="A")).outputs["Records"] == 0
    assert "has grown" in warehouse.perform(import_("*.xlsx", sheet="B")).reason


@only_on("postgresql")
def test_in_a_workbook_text_stays_text_and_no_digit_is_lost(warehouse):
    texts = ["=1+1", "007", "http://a.example", "<r><t>x</t></r>", "_x0041_", "a\x01"]
    others = "12.50, 0.1::float8 + 0.2, 12345678901234567890, date '2027-01-31', "
    others += "timestamp '2027-01-31 10:00:00.000001', true"
    names = ", ".join(f"c{number}" for number in range(12))
    literals = ", ".join(f"E'{each}'".replace("<", "&lt;").replace("\x01", "\\x01") for each in texts)
    warehouse.perform(
        extract(f"SELECT * FROM (VALUES ({literals}, {others})) AS v({names})", "a.xlsx", sheet="Pay", header="false")
    )
    with CalamineWorkbook.from_path(warehouse.folder / "a.xlsx") as book:
        [row] = book.get_sheet_by_name("Pay", load_merged_cells=False).to_python()
    assert row == [
        *texts,
        12.5,
        0.1 + 0.2,
        "12345678901234567890",
        date(2027, 1, 31),
        "2027-01-31T10:00:00.000001",
        True,
    ]
