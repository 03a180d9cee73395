from datetime import UTC, date, datetime

import pytest

from orchestrator.data.backends.other import OtherBackend
from tests.support.site import REPOSITORY, orchestration, parameter, request
from tests.support.waiting import free_port, until
from tests.support.warehouse import extract, numbers, only_on, sql

DROP = "<cleanup>DROP TABLE IF EXISTS {work_table}</cleanup><cleanup>INSERT INTO cleaned VALUES (:run_id)</cleanup>"
ENDLESS = (
    f"SELECT count(*) FROM ({numbers(2000)}) AS a, ({numbers(2000)}) AS b, ({numbers(2000)}) AS c WHERE a.i + b.i > c.i"
)


@pytest.fixture(autouse=True)
def tables(warehouse):
    warehouse.do("CREATE TABLE t (id integer PRIMARY KEY, name text)", "CREATE TABLE cleaned (run text)")


def test_values_are_bound_and_colons_in_text_are_left_alone(warehouse):
    values = (
        parameter("id", "Id", "dynamic", as_="integer")
        + parameter("name", "Name", "dynamic")
        + parameter("ids", "Ids", "dynamic", as_="integer")
    )
    statements = (
        "INSERT INTO t VALUES (:id, :name), (2, ' :id 100%'), (3, '') -- :none",
        "DELETE FROM t WHERE id IN :ids",
    )
    hostile = "'); DROP TABLE t; -- :id %s {work_table}"
    outcome = warehouse.perform(
        sql(*statements, more=f"<parameters>{values}</parameters>"), Id="1", Name=hostile, Ids=["3", "4"]
    )
    assert (outcome.outputs, warehouse.rows("SELECT * FROM t ORDER BY id")) == (
        {"Rows": 4},
        [(1, hostile), (2, " :id 100%")],
    )


def test_a_failure_rolls_back_everything_and_is_cleaned_up(warehouse):
    first = "SELECT 1" if warehouse.kind == "mariadb" else "CREATE TABLE kept (i integer)"
    statements = first, "INSERT INTO t VALUES (1, 'a')", "INSERT INTO t VALUES (1, 'b')"
    outcome = warehouse.perform(sql(*statements, more=DROP))
    assert (outcome.state, outcome.reason[:18], outcome.is_clean) == ("failed", "statement 3 failed", True)
    assert (warehouse.tables(), warehouse.rows("SELECT * FROM t"), warehouse.rows("SELECT * FROM cleaned")) == (
        ["cleaned", "t"],
        [],
        [("7",)],
    )
    assert (
        warehouse.perform(
            sql("OPTIMIZE TABLE t" if warehouse.kind == "mariadb" else "VACUUM", attributes='transaction="false"')
        ).state
        == "succeeded"
    )


def test_a_retry_leaves_out_the_groups_that_have_committed(warehouse, local):
    groups = "".join(
        f'<group name="{name}"><statement>INSERT INTO {name} VALUES (1, :run_id)</statement></group>' for name in "tu"
    )
    local.serve(warehouse.parts, orchestration("JOB", sql(more=groups, attributes='parallel="2"')))
    [run] = local.json("start", "JOB", "--wait", exit_code=1)
    assert "group u: statement 1 failed" in run["reason"]
    warehouse.do("CREATE TABLE u (id integer, name text)")
    local.cli("retry", 1)
    assert (local.ended()[0]["state"], warehouse.rows("SELECT * FROM t UNION ALL SELECT * FROM u")) == (
        "succeeded",
        [(1, "1")] * 2,
    )


@only_on("postgresql")
def test_groups_run_together_up_to_their_limit(warehouse):
    busy = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND state = 'active'"
    group = (
        '<group name="g{0}"><statement>SELECT pg_sleep(0.3)</statement>'
        "<statement>INSERT INTO t SELECT {0}, ({1})::text</statement></group>"
    )
    groups = "".join(
        group.format(number, busy.replace("state = 'active'", "xact_start IS NOT NULL")) for number in range(4)
    )
    assert warehouse.perform(sql(more=groups, attributes='parallel="2"')).state == "succeeded"
    assert warehouse.rows("SELECT max(name) FROM t") == [("2",)]


def test_cleanup_follows_a_cancellation_and_a_timeout_and_both_are_rolled_back(warehouse, local):
    statements = "INSERT INTO t VALUES (1, 'a')", ENDLESS
    local.serve(
        warehouse.parts,
        orchestration("JOB", sql(*statements, more=DROP)),
        orchestration("BRIEF", sql(*statements, more=DROP, attributes='timeout="PT3S"')),
    )
    local.cli("start", "JOB")
    until(lambda: local.json("threads", "--in-progress"))
    local.cli("cancel", 1)
    until(lambda: warehouse.rows("SELECT * FROM cleaned"))
    local.cli("start", "BRIEF")
    until(lambda: len(warehouse.rows("SELECT * FROM cleaned")) == 2)
    assert [(run["state"], run["reason"].endswith("rolled back")) for run in local.runs()] == [
        ("cancelled", True),
        ("failed", True),
    ]
    assert (warehouse.rows("SELECT * FROM t"), [each["state"] for each in local.json("threads")]) == (
        [],
        ["stopped"] * 2,
    )
    # No statement is left running, to keep the row's lock.
    warehouse.do("INSERT INTO t VALUES (1, 'a')")


@only_on("sqlite")
def test_a_database_that_is_away_keeps_its_runs_queued(warehouse, local):
    away = warehouse.parts.replace("sqlite:///warehouse.db", f"postgresql://loader@127.0.0.1:{free_port()}/none")
    local.serve(away, orchestration("JOB", sql("INSERT INTO t VALUES (1, 'a')")))
    local.send(request())
    until(lambda: local.count("state = 'queued' AND reason LIKE '%cannot connect to the database%'"))
    local.edit(warehouse.parts, orchestration("JOB", sql("INSERT INTO t VALUES (1, 'a')")))
    local.clock.jump(seconds=10)
    assert [(run["state"], run["attempts"]) for run in local.ended()] == [("succeeded", 1)]


@only_on("sqlite")
@pytest.mark.parametrize(
    ("parts", "said"),
    [
        (orchestration("JOB", sql("DELETE FROM t; DELETE FROM u")), "holds several statements"),
        (orchestration("JOB", sql("CREATE TRIGGER a INSERT ON t BEGIN SELECT 1; END; SELECT 1")), "several statements"),
        (orchestration("JOB", sql("PRAGMA foreign_keys = OFF")), "ignores PRAGMA foreign_keys"),
        (orchestration("JOB", sql("SELECT :low")), ":low is no parameter"),
        (orchestration("JOB", sql("SELECT * FROM {table}")), "nothing is pasted into SQL"),
        (orchestration("JOB", sql("DELETE FROM t; COMMIT")), "commits the transaction itself"),
        (orchestration("JOB", sql("DELETE FROM t; END; SELECT 1")), "commits the transaction itself"),
        ('<Database name="x"><url>postgresql://me:hunter2@host/db</url></Database>', "holds a password"),
    ],
)
def test_check_names_what_is_wrong_with_sql(warehouse, local, parts, said):
    [problem] = local.problems(warehouse.parts, parts)
    assert (said in problem, "hunter2" in problem) == (True, False)


def test_the_example_of_a_slowly_changing_dimension_gives_the_same_when_it_is_reloaded(warehouse, local, monkeypatch):
    moment = {"postgresql": "timestamp", "mariadb": "datetime", "sqlite": "text"}[warehouse.kind]
    changes = f"id integer, changed {moment}, name text, tier text, phone text"
    warehouse.do(
        f"CREATE TABLE account_changes ({changes})",
        f"CREATE TABLE account_staging ({changes}, slice_end {moment})",
        f"CREATE TABLE dim_account (id integer, name text, tier text, valid_from {moment}, valid_to {moment})",
        "INSERT INTO account_changes VALUES (1, '2026-12-01 09:00:00', 'Acme', "
        "NULL, '1'), (1, '2026-12-02 09:00:00', 'Acme', NULL, '2'),"
        " (1, '2026-12-03 00:00:00', 'Acme', 'gold', '2'), (1, '2026-12-03 18:00:00', "
        "'Acme', NULL, '2'), (2, '2026-12-10 09:00:00', 'Bolt', 'tin', '3')",
    )
    monkeypatch.setenv("WAREHOUSE_URL", warehouse.url)
    example = (REPOSITORY / "config" / "examples" / "scd2.xml").read_text()
    local.put(
        "orchestration.xml",
        example.replace(
            '<Database name="warehouse">',
            '<Secret name="s" file="password"/><Database name="warehouse" secret="s">'
            if warehouse.kind != "sqlite"
            else '<Database name="warehouse">',
        ),
    )
    local.clock.set("2026-12-12T12:00")
    local.serve()
    for runs in (11, 13):
        assert {run["state"] for run in local.ended(runs)} == {"succeeded"}
        found = warehouse.rows("SELECT id, tier, valid_from, valid_to FROM dim_account ORDER BY id, valid_from")
        assert [(id_, tier, str(start)[8:13], end and str(end)[8:13]) for id_, tier, start, end in found] == [
            (1, None, "01 09", "03 00"),
            (1, "gold", "03 00", "03 18"),
            (1, None, "03 18", None),
            (2, "tin", "10 09", None),
        ]
        if runs == 11:
            assert warehouse.rows("SELECT id FROM account_staging") == [(2,)]
            local.cli("slices", "reload", "DIM_ACCOUNT", "--from", "2026-12-02", "--to", "2026-12-04")
    assert not [name for name in warehouse.tables() if name.startswith("work")]


def test_a_time_is_bound_so_that_it_compares_with_a_column_of_times(warehouse):
    warehouse.do("CREATE TABLE seen (at timestamp)")
    times = ["2027-01-03 23:59:59", "2027-01-04", "2027-01-04 00:00:00", "2027-01-04T00:00:00", "2027-01-04 10:00:00"]
    warehouse.do(*(f"INSERT INTO seen VALUES ('{each}')" for each in times))
    assert warehouse.perform(sql("DELETE FROM seen WHERE at >= :due_at RETURNING at")).outputs == {"Rows": 4}


@only_on("sqlite")
def test_a_step_that_has_committed_succeeds_though_its_cleanup_overstays(warehouse, local):
    step = sql("INSERT INTO t VALUES (1, 'a')", more=f"<cleanup>{ENDLESS}</cleanup>")
    local.serve(warehouse.parts, orchestration("JOB", step))
    local.cli("start", "JOB")
    until(lambda: [each["state"] for each in local.json("threads", 1)] == ["done"])
    local.cli("cancel", 1)
    assert local.ended()[0]["state"] == "succeeded"


def test_statements_that_commit_by_themselves_are_retried_only_if_idempotent(warehouse):
    for more, is_final in (("", True), ('idempotent="true"', False)):
        outcome = warehouse.perform(sql("SELECT 1", "SELECT * FROM absent", attributes=f'transaction="false" {more}'))
        assert (outcome.state, outcome.is_final) == ("failed", is_final)


@only_on("postgresql")
def test_dates_and_times_take_part_in_arithmetic_in_the_orchestrations_zone(warehouse):
    warehouse.zone = "Asia/Tokyo"
    warehouse.do("CREATE TABLE d (day date, wall timestamp, instant timestamptz, code text)")
    warehouse.do("INSERT INTO d VALUES ('2026-12-04', '2027-01-04 08:00', '2027-01-03 23:00Z', '2027-01-04')")
    warehouse.do(f"ALTER DATABASE {warehouse.engine.url.database} SET DateStyle = German")
    conditions = (
        "day &lt; :business_date - interval '30 days'",
        "day = :business_date - 31 AND extract(year FROM :due_date) = 2027",
        "code = :business_date AND day &lt; :business_date - interval '30 days'",
        "code = :business_date::text /* a /* b */ ; c */",
        "wall = :due_at - interval '1 hour' AND instant = :due_at - interval '1 hour'",
        "wall &lt; :due_at AND instant + interval '1 hour' = :due_at",
        "(:due_date IS NULL OR day &lt; :due_date)",
        "wall + interval '1 hour' = :due_at AND day &lt; :due_date - 1",
    )
    statements = [f"UPDATE d SET day = day WHERE {each}" for each in conditions]
    in_its_own_zone = "UPDATE d SET day = day WHERE current_setting('TimeZone') &lt;> 'Asia/Tokyo'"
    for attributes in ("", 'transaction="false"'):
        assert warehouse.perform(sql(*statements, in_its_own_zone, attributes=attributes)).outputs == {"Rows": 9}
    for each in conditions:
        query = f"SELECT * FROM d WHERE {each}"
        assert warehouse.perform(extract(query, "a.csv", '<threads by="day">2</threads>')).outputs["Records"] == 1


def test_other_databases_are_given_real_dates_and_times():
    backend = OtherBackend.__new__(OtherBackend)
    values = [backend.value_for(each) for each in (date(2027, 1, 4), datetime(2027, 1, 4, 6, tzinfo=UTC))]
    assert values == [date(2027, 1, 4), datetime(2027, 1, 4, 6)]  # noqa: DTZ001


@only_on("mariadb")
def test_an_error_that_follows_a_result_fails_the_step(warehouse):
    body = "INSERT INTO t VALUES (1, 'it\\'s; :x'); SELECT 1; "
    body += "IF 1 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'late'; END IF;"
    assert warehouse.perform(sql(f"CREATE PROCEDURE p() BEGIN {body} END # :y")).state == "succeeded"
    outcome = warehouse.perform(sql("CALL p()"))
    assert (outcome.state, "late" in outcome.reason, warehouse.rows("SELECT * FROM t")) == ("failed", True, [])


@only_on("mariadb")
def test_a_step_claims_a_rollback_only_if_its_tables_have_one(warehouse):
    statements = "INSERT INTO t VALUES (1, 'a')", "SELECT * FROM absent"
    assert warehouse.perform(sql(*statements)).reason.endswith("all is rolled back")
    warehouse.do("ALTER TABLE t ENGINE=MyISAM")
    outcome = warehouse.perform(sql(*statements))
    assert (outcome.reason.endswith("stays"), outcome.is_final) == (True, True)


@only_on("sqlite")
def test_sqlite_keeps_its_foreign_keys_and_counts_every_change(warehouse):
    warehouse.do("CREATE TABLE child (id integer REFERENCES t ON DELETE CASCADE)")
    statements = (
        "WITH n AS (VALUES (1), (2)) INSERT INTO t (id) SELECT * FROM n",
        "INSERT INTO child VALUES (1)",
        "DELETE FROM t",
    )
    assert (warehouse.perform(sql(*statements)).outputs, warehouse.rows("SELECT * FROM child")) == ({"Rows": 5}, [])
    warehouse.parts = warehouse.parts.replace("warehouse.db", "warehouse.db?foreign_keys=off")
    assert warehouse.perform(sql(statements[1])).state == "succeeded"


@pytest.mark.parametrize(
    ("statement", "count"),
    [
        ("ALTER EVENT e DO BEGIN SELECT 1; SELECT 2; END", 1),
        (
            "CREATE DEFINER=me PROCEDURE p() BEGIN BEGIN END; IF 1 THEN SELECT CASE WHEN 1 THEN 2 END; "
            "END IF; COMMIT; END;",
            1,
        ),
        ("CREATE TRIGGER a BEFORE INSERT ON t FOR EACH ROW IF 1 THEN SET NEW.a = 1; END IF", 1),
        ("BEGIN NOT ATOMIC DECLARE a int; SELECT 1; END", 1),
        ("SELECT concat('C:\\', :business_date, '\\;')", 1),
        ("CREATE PROCEDURE a() BEGIN SELECT 1; END; CREATE PROCEDURE b() BEGIN SELECT 1; END", 2),
        ("CREATE TABLE IF NOT EXISTS event (a int); SELECT CASE WHEN 1 THEN 2 END", 2),
    ],
)
def test_check_counts_statements_by_their_nesting(local, statement, count):
    found = local.problems(
        '<Database name="db"><url>mysql://me@host/db</url></Database>', orchestration("JOB", sql(statement))
    )
    assert ["several statements" in each for each in found] == [True] * (count - 1)


@only_on("mariadb")
def test_a_result_that_the_server_cuts_short_is_a_failure(warehouse):
    warehouse.parts = warehouse.parts.replace("</url>", "?init_command=SET max_recursive_iterations=1000</url>", 1)
    for action in (extract(numbers(5000), "a.csv"), sql(f"INSERT INTO t (id) {numbers(5000)}")):
        assert "max_recursive_iterations" in warehouse.perform(action).reason
    assert ("a.csv" in warehouse.names(), warehouse.rows("SELECT * FROM t")) == (False, [])
