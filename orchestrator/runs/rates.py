"""An endpoint's rate, counted in the store over a sliding window, so that it holds across nodes and restarts."""

from datetime import datetime, timedelta

from sqlalchemy import bindparam, delete, func, insert, or_, select, update

from orchestrator.actions.groups import ConcurrencyGroup
from orchestrator.runs.tables import rate_marks
from orchestrator.store.columns import Instant
from orchestrator.store.transaction import Transaction

# Requests take unequal times to arrive, so the window is a little longer here than the server's.
_MARGIN = 1 / 16
_LONGEST_MARGIN = timedelta(seconds=1)

_OF_GROUP = rate_marks.c.group == bindparam("of_group")
_since, _until = bindparam("since", type_=Instant), bindparam("until", type_=Instant)
_IN_WINDOW = select(func.sum(rate_marks.c.count), func.min(rate_marks.c.at)).where(
    _OF_GROUP, rate_marks.c.at > _since, rate_marks.c.at <= _until
)
_FORGET = delete(rate_marks).where(_OF_GROUP, or_(rate_marks.c.at <= _since, rate_marks.c.at > _until))
_MARK = insert(rate_marks)
_POSTPONE = update(rate_marks).where(_OF_GROUP, rate_marks.c.at == _since).values(at=_until)


def margin_of(per: timedelta) -> timedelta:
    return min(per * _MARGIN, _LONGEST_MARGIN)


def _window(tx: Transaction, per: timedelta) -> tuple[timedelta, dict[str, datetime]]:
    """Marks from the near future are another node's; those from further on were made by a wrong clock."""
    length = per + margin_of(per)
    return length, {"since": tx.now - length, "until": tx.now + length}


def room_in_rate(tx: Transaction, group: ConcurrencyGroup) -> tuple[int, timedelta]:
    """Returns how many runs may go now, and how long it is until the window next moves."""
    assert group.rate
    length, bounds = _window(tx, group.rate[1])
    used, oldest = tx.rows(_IN_WINDOW, of_group=group.name, **bounds)[0]
    return group.rate[0] - int(used or 0), (oldest or tx.now) + length - tx.now


def use_rate(tx: Transaction, group: ConcurrencyGroup, count: int) -> None:
    assert group.rate
    tx.change(_FORGET, of_group=group.name, **_window(tx, group.rate[1])[1])
    tx.change(_MARK, group=group.name, at=tx.now, count=count)


def count_later(tx: Transaction, group: str, claimed_at: datetime, sent_at: datetime) -> None:
    tx.change(_POSTPONE, of_group=group, since=claimed_at, until=sent_at)
