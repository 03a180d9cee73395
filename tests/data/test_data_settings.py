"""No setting of a data job is accepted and ignored."""

import pickle
from datetime import UTC, datetime

import pytest

from orchestrator.actions import place_settings
from orchestrator.actions.files import settings as file_settings
from orchestrator.actions.sql import settings as sql_settings
from orchestrator.compiler.compiler import compile_file
from orchestrator.config.elements import Element, slots_of
from orchestrator.file_triggers import configuration as trigger_settings
from orchestrator.model.runs import Job, Step
from tests.support.site import orchestration, parameter
from tests.support.warehouse import OUT, extract, import_, only_on, sql

PLACES = (
    '<Secret name="a" env="A"/><Secret name="b" env="B"/>'
    '<Database name="db"{Database.secret}><url>postgresql://h/d{Database.url}</url></Database>'
    '<Database name="other"><url>sqlite:///other.db</url></Database>'
    '<Storage name="files" secret="{Storage.secret}"><url>s3://{Storage.url}</url><access_key>k{Storage.access_key}</access_key>'
    "{Storage.s3}</Storage>"
    '<Storage name="ssh"><url>sftp://me@h/x</url>{Storage.sftp}</Storage>'
)
USED = f"<parameters>{parameter('due_date', 'x')}</parameters>"
COLUMN = '<column name="a" {}/>'.format
GROUP = '<group name="{}"><statement>SELECT {}</statement></group>'.format
QUERY = "SELECT :due_date"
IN_WORKER = {"timeout": "PT5M", "idempotent": "true", "concurrency": "2"}
WITH_FILE = {
    "format": "jsonl",
    "encoding": "latin-1",
    "delimiter": ";",
    "quote": "none",
    "decimal": ",",
    "null": "N",
    "manifestOption": "Y",
}


def pairs():
    """For each element and setting, two orchestrations that differ only in it."""
    makers = {
        "Extract": lambda name="a.csv", **more: extract(QUERY, name, **more),
        "Import": lambda name="{due_date}.csv", **more: import_(name, **more),
    }
    for element, plain in (("Sql", sql(QUERY)), *((name, make()) for name, make in makers.items())):
        for name, value in IN_WORKER.items():
            yield element, name, plain, plain.replace('database="db"', f'database="db" {name}="{value}"')
        yield element, "database", plain, plain.replace('"db"', '"other"')
        yield element, "parameters", plain, plain.replace(">", f">{USED}", 1)
    own = {
        "Extract": {"batchCode": "B", "line_end": "crlf", "for_spreadsheet": "true", "overwrite": "false"},
        "Import": {
            "skip_lines": 1,
            "skip_last_lines": 1,
            "escape": "backslash",
            "move_to": f"{OUT}done",
            "delete": "true",
            "ledger": "l",
            "load_copies": "true",
            "table": "u",
        },
    }
    for element, make in makers.items():
        for name, value in (WITH_FILE | own[element]).items():
            file = "{batchCode}.csv" if name == "batchCode" else "a.csv"
            yield element, name, make(file), make(file, **{name: value})
        yield element, "file", make("a.csv"), make("b.csv")
        yield element, "column", make(), make(more=COLUMN(""))
        yield element, "header", make(more=COLUMN("")), make(more=COLUMN(""), header="false")
        yield element, "sheet", make("a.xlsx"), make("a.xlsx", sheet="S")
        yield element, "xmlRowName", make("a.xml"), make("a.xml", xmlRowName="r")
    out, load = makers.values()
    yield "Extract", "xmlRootName", out("a.xml"), out("a.xml", xmlRootName="r")
    yield "Extract", "query", out(), out().replace("SELECT", "SELECT 1,")
    threads = out(more='<threads by="a">2</threads>')
    yield "Extract", "threads", out(), threads
    yield "Threads", "count", threads, threads.replace(">2<", ">3<")
    yield "Threads", "by", threads, threads.replace('"a"', '"b"')
    yield "Import", "max_size", load("a.zip"), load("a.zip", max_size="1 MiB")
    yield "Column", "name", load(more=COLUMN("")), load(more='<column name="b"/>')
    for name, value in {"header": "h", "width": "3", "format": "%F", "ignore": "true"}.items():
        yield "Column", name, load(more=COLUMN("")), load(more=COLUMN(f'{name}="{value}"'))
    yield "Column", "align", load(more=COLUMN('width="3"')), load(more=COLUMN('width="3" align="right"'))
    yield "Sql", "statement", sql("SELECT 1"), sql("SELECT 2")
    yield "Sql", "cleanup", sql(QUERY), sql(QUERY, more="<cleanup>SELECT 1</cleanup>")
    yield "Sql", "transaction", sql(QUERY), sql(QUERY, attributes='transaction="false"')
    yield "Sql", "group", sql(more=GROUP("a", 1)), sql(more=GROUP("a", 1) + GROUP("b", 1))
    yield "Sql", "parallel", sql(more=GROUP("a", 1)), sql(more=GROUP("a", 1), attributes='parallel="2"')
    yield "StatementGroup", "name", sql(more=GROUP("a", 1)), sql(more=GROUP("b", 1))
    yield "StatementGroup", "statement", sql(more=GROUP("a", 1)), sql(more=GROUP("a", 2))
    watching = f'<on_file stable="PT9S" every="PT2S">{OUT}*.csv</on_file>' + sql(QUERY)
    for name, old, new in (("stable", "PT9S", "PT8S"), ("every", "PT2S", "PT3S"), ("pattern", "*", "a*")):
        yield "OnFile", name, watching, watching.replace(old, new)


def places(**changes):
    text = PLACES
    blanks = dict.fromkeys(
        ("Database.secret", "Database.url", "Storage.url", "Storage.access_key", "Storage.s3", "Storage.sftp"), ""
    )
    for name, value in (blanks | {"Storage.secret": "a"} | changes).items():
        text = text.replace(f"{{{name}}}", value)
    return text


def effect_of(site, *parts):
    """What a worker and the dispatcher are given, or else what `check` says."""
    site.write(*parts)
    compilation = compile_file(site.config)
    if said := [each.text for each in compilation.problems]:
        return said
    compiled = compilation.require().find("JOB")
    action, arrivals = compiled.steps[Step.ACTION], compiled.trigger
    job = Job(7, "JOB", datetime(2027, 1, 4, tzinfo=UTC), {}, "key", secrets={"a": "1", "b": "2"})
    watched = arrivals and (arrivals.pattern, arrivals.stable, arrivals.every)
    return pickle.loads(pickle.dumps(action.task(job))), action.group, action.is_idempotent, watched


def test_each_setting_changes_what_is_done_or_is_reported(local):
    cases = [
        (element, name, (places(), orchestration("JOB", a)), (places(), orchestration("JOB", b)))
        for element, name, a, b in pairs()
    ]
    on_s3, over_sftp = (orchestration("JOB", extract(QUERY, "a.csv", at=at)) for at in (OUT, "file-storage://ssh/out/"))
    changes = [
        ("Database", "secret", "secret", ' secret="a"'),
        ("Database", "url", "url", "2"),
        ("Storage", "secret", "secret", "b"),
    ]
    changes += [("Storage", name, name, "x") for name in ("url", "access_key")]
    changes += [("Storage", name, "s3", f"<{name}>x</{name}>") for name in ("bucket_prefix", "endpoint", "region")]
    changes += [("Storage", name, "sftp", f"<{name}>x</{name}>") for name in ("key", "known_hosts")]
    for element, name, blank, value in changes:
        job = over_sftp if blank == "sftp" else on_s3
        cases.append((element, name, (places(), job), (places(**{f"{element}.{blank}": value}), job)))
    for element, old in (("Database", '"db"'), ("Storage", '"files"')):
        cases.append((element, "name", (places(), on_s3), (places().replace(old, '"renamed"'), on_s3)))
    for element, name, plain, changed in cases:
        before, after = effect_of(local, *plain), effect_of(local, *changed)
        assert (isinstance(before, tuple), before != after) == (True, True), (element, name, before)
        assert isinstance(after, tuple) or name == "name" or (element, name) == ("Import", "idempotent"), (
            element,
            name,
            after,
        )
    modules = place_settings, sql_settings, file_settings, trigger_settings
    declared = [
        each
        for module in modules
        for each in vars(module).values()
        if isinstance(each, type) and issubclass(each, Element)
    ]
    elements = [
        each
        for each in declared
        if each.__module__ in {module.__name__ for module in modules} and not each.__subclasses__()
    ]
    assert {(each.__name__, slot.name) for each in elements for slot in slots_of(each)} == {case[:2] for case in cases}


@pytest.mark.parametrize(
    ("action", "said"),
    [
        (extract(QUERY, "a.xml", delimiter=";"), "<delimiter> has no effect, because the format is xml"),
        (extract(QUERY, "a.jsonl", for_spreadsheet="true"), "<for_spreadsheet> has no effect"),
        (extract(QUERY, "a.jsonl", decimal=","), "<decimal> has no effect"),
        (extract(QUERY, "a.csv", xmlRootName="r"), "<xmlRootName> has no effect"),
        (extract(QUERY, "a.xlsx", line_end="crlf"), "<line_end> has no effect"),
        (extract(QUERY, "a.csv", COLUMN('ignore="true"')), "ignore has no effect"),
        (extract(QUERY, "a.csv", COLUMN('header="b"'), header="false"), "header has no effect"),
        (extract(QUERY, "a.csv", COLUMN('align="right"')), "align has no effect"),
        (extract(QUERY, "a.ods"), "name one file that ends in"),
        (import_("a.csv", more=COLUMN('width="3"'), format="csv"), "width has no effect"),
        (import_("a.xml", skip_lines=1), "<skip_lines> has no effect"),
        (import_("a.json", null="N"), "<null> has no effect"),
        (import_("a.csv", sheet="S"), "<sheet> has no effect"),
        (import_("a.xls", encoding="latin-1"), "<encoding> has no effect"),
        (import_("a.csv", max_size="1 MiB"), "<max_size> has no effect"),
        (import_("a.csv", more=COLUMN('format="%d.%m"')), "has no year"),
        (import_("a.csv", more=COLUMN('format="%Y-%M-%d"')), "has no month"),
        (import_("a.csv", more=COLUMN('format="%F %H:%M %p"')), "has no %I"),
        (import_("a.csv", more=COLUMN('format="%F %Y"')), "has a part twice"),
        (import_("*.csv", move_to=OUT), "other than that of <file>"),
        (import_("*.csv", move_to="done"), "in the same storage"),
        (import_("*/*.csv", move_to=f"{OUT}done", delete="true"), "either moved or deleted"),
        (sql(QUERY, more=USED.replace("<parameters>", '<parameters into="a">')), "into has no effect"),
    ],
)
def test_check_reports_a_setting_where_it_has_no_effect(local, action, said):
    [problem] = effect_of(local, places(), orchestration("JOB", action))
    assert said in problem


@only_on("postgresql", "mariadb")
def test_check_names_a_missing_extra(warehouse, local, monkeypatch):
    monkeypatch.setattr("orchestrator.actions.places.find_spec", lambda _: None)
    [said] = effect_of(local, warehouse.parts, orchestration("JOB", sql(QUERY)))
    assert f"the extra `{'postgres' if warehouse.is_postgres else 'mysql'}`" in said.replace("this package's", "the")
