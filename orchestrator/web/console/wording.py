"""Puts the console's own pages and buttons in place of the shell commands that reasons and refusals name."""

import re
from datetime import datetime, tzinfo

from orchestrator.schedule.local_time import wall_time

_INSTEAD = {
    r"`orchestrator runs` lists them": "the page Runs lists them",
    r"`orchestrator rejected list` shows": "the page Rejected messages shows",
    r"`orchestrator batch status` lists them": "the page Batches lists them",
    r"`orchestrator batch jobs [^`]+` shows": "its batch's page shows",
    r"`orchestrator next` lists them": '"Coming firings" lists them',
    r"`orchestrator audit`": "the page Audit",
    r"`orchestrator move`": '"Move"',
    r"`orchestrator slices reload`": '"Reload", on the page of its slices,',
    r"`orchestrator batch start`": '"Start", on its batch\'s page,',
    r"`orchestrator batch close`": '"Close the day"',
    r"`(orchestrator )?batch open`": '"Open the next day"',
    r"`orchestrator batch refresh`": '"Apply the file\'s edits today"',
    r"`orchestrator batch release-skip [^`]+`": '"Release skip"',
    r"`orchestrator batch adhoc \S+ on`": '"Turn ad hoc mode on"',
    r"`orchestrator batch adhoc \S+ off`": '"Turn ad hoc mode off"',
    r"`orchestrator resolve (\d+) --as \.\.\.`": r"resolve run \1",
    r"`orchestrator resume [^`]+`": '"Resume", on the page Configuration,',
    r"settle it with `resolve`": 'settle it with "It succeeded" or "It failed"',
    r"`retry` that run by its number": 'press "Retry" on that run\'s page',
    r"`(orchestrator )?retry`": '"Retry"',
    r", or use `replan`": "",
    r"; only force runs it out of order": "",
    r", or retry it by force": ', or press "Send again" there',
    r"see it through, or close the day by force to give up what is left": "see it through, or skip what is left",
    r"send it again with an --id of its own": "press its button",
    r"this Idempotency-Key was used for another request": "that form has already been sent, with other values",
}
_PATTERNS = [(re.compile(pattern), words) for pattern, words in _INSTEAD.items()]
_FIRING = re.compile(r"(?<=, )firing (\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ)")
_ANY = re.compile("|".join(_INSTEAD))


def for_the_console(text: str | None) -> str:
    if not text or not _ANY.search(text):
        return text or ""
    for pattern, words in _PATTERNS:
        text = pattern.sub(words, text)
    return text


def with_local_firings(text: str, zone: tzinfo) -> str:
    """The audit log names a firing by its instant in UTC, which no edit changes."""
    return _FIRING.sub(lambda found: f"firing {wall_time(datetime.fromisoformat(found[1]), zone)}", text)
