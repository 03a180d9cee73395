"""`<sql>`, and the settings of every action on a database."""

from dataclasses import dataclass

from orchestrator.actions.local import InWorker
from orchestrator.actions.parameters import Parameters
from orchestrator.config.elements import Element, attribute, children
from orchestrator.config.values import NAME, TRUTH, WORDS, whole_number


@dataclass(frozen=True, kw_only=True)
class OnDatabase(InWorker):
    database: str = attribute(NAME, "The name of a `<Database>`.")
    parameters: tuple[Parameters, ...] = children(Parameters, "For `:name` in SQL, and `{name}` in a file's name.")


@dataclass(frozen=True, kw_only=True)
class StatementGroup(Element):
    """Statements that are one transaction, and need no other group. A retry leaves out groups that have committed."""

    name: str = attribute(NAME, "")
    statements: tuple[str, ...] = children(WORDS, "", "statement")


@dataclass(frozen=True, kw_only=True)
class Sql(OnDatabase):
    """Runs statements in one transaction. See [Data jobs](data-jobs.md#sql-steps)."""

    statements: tuple[str, ...] = children(WORDS, "One each. `{work_table}` is a name unique to the run.", "statement")
    groups: tuple[StatementGroup, ...] = children(StatementGroup, "Instead of statements.", "group")
    parallel: int = attribute(whole_number(1, 64), "How many groups run at once.", 4)
    transaction: bool = attribute(TRUTH, "`false` commits each statement by itself, as VACUUM needs.", True)
    cleanup: tuple[str, ...] = children(WORDS, "Statements that run however the attempt ends, perhaps twice.")
