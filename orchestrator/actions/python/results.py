"""What a flow yields and returns: its Requests and its outputs."""

import inspect
import os
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from orchestrator.model.fields import Fields, can_name_an_output, from_json, is_deeper_than, to_json
from orchestrator.model.flows import Request
from orchestrator.model.messages import JSON, Message
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import counted, quoted
from orchestrator.model.runs import State

_LONGEST_ID = 10_000
_REQUEST_LIMIT = 100_000
_BYTES_LIMIT = 256 * 1024 * 1024
_DEEPEST_OUTPUT = 60


class Results:
    def __init__(self) -> None:
        self.requests: list[Message] = []
        self._size = 0
        self._returned: Any = None

    def take(self, result: Any) -> None:
        """Runs the flow to its end. It may be a function or a generator, plain or async."""
        if inspect.isawaitable(result) or inspect.isasyncgen(result):
            import asyncio

            async def finish() -> Any:
                return [item async for item in result] if inspect.isasyncgen(result) else await result

            self.take(asyncio.run(finish()))
        elif isinstance(result, Generator):
            # Closing runs its `finally` blocks if the flow is stopped between two of its Requests.
            with closing(result):
                self.take(self._exhaust(result))
        elif isinstance(result, Request):
            self._add(result)
        elif isinstance(result, Iterable) and not isinstance(result, str | bytes | Mapping):
            for each in result:
                self._add(each)
        else:
            self._returned = result

    def outcome(self) -> Outcome:
        count, returned = len(self.requests), self._returned
        reason = f"the flow yielded {counted(count, 'Request')}" if count else "the flow finished"
        if returned is None:
            return Outcome(State.SUCCEEDED, reason)
        if not isinstance(returned, Mapping):
            what = returned if isinstance(returned, bool) else f"a value of type {type(returned).__name__}"
            return Outcome(
                State.SUCCEEDED, f"{reason}; it returned {what}, which is not kept: return a dict of outputs"
            )
        try:
            return Outcome(State.SUCCEEDED, reason, outputs=_outputs(returned) or None)
        except ValueError as error:
            # Its work is done, so a retry would do that twice and then fail in the same way.
            return Outcome(State.FAILED, f"the flow ran to its end, but {error}", is_final=True)

    def _exhaust(self, generator: Generator[Any, None, Any]) -> Any:
        while True:
            try:
                item = next(generator)
            except StopIteration as end:
                return end.value
            self._add(item)

    def _add(self, request: Any) -> None:
        if not isinstance(request, Request):
            way_out = "return outputs as one dict"
            raise TypeError(f"a flow may yield or list only Requests, not {type(request).__name__}; {way_out}")
        if "Identifier" in request.fields:
            raise TypeError("give the Identifier as the first argument of Request, not as a field")
        body = to_json(_plain({"Identifier": request.identifier, **request.fields}))
        self._size += len(body)
        if len(self.requests) >= _REQUEST_LIMIT or self._size > _BYTES_LIMIT:
            raise ValueError(f"a flow may yield {_REQUEST_LIMIT:,} Requests, of {_BYTES_LIMIT >> 20} MiB in all")
        message_id = None if request.message_id is None else str(request.message_id)
        if len(message_id or "") > _LONGEST_ID:
            raise ValueError(f"a Request's message_id may have {_LONGEST_ID:,} characters")
        self.requests.append(Message("", body, JSON, message_id))


def _outputs(returned: Mapping[Any, Any]) -> Fields:
    outputs = {}
    for name, value in returned.items():
        if not isinstance(name, str) or not can_name_an_output(name):
            rule = 'use letters, digits and _ . - with a letter or _ first, and not "Identifier"'
            raise ValueError(f"{quoted(str(name))} cannot be the name of an output; {rule}")
        try:
            # Through JSON, since the daemon could not unpickle a class of the flow's own, such as an enum.
            output = from_json(to_json({name: _plain(value)}))
            if is_deeper_than(_DEEPEST_OUTPUT, output):
                raise RecursionError
        except RecursionError:
            raise ValueError(f"its output {name} is nested more than {_DEEPEST_OUTPUT} deep") from None
        except (TypeError, ValueError) as error:
            raise ValueError(f"its output {name} cannot be kept: {error}") from None
        outputs.update(output)
    return outputs


def _plain(value: Any) -> Any:
    match value:
        case float() | Decimal() if not Decimal(value).is_finite():
            raise ValueError(f"{value} cannot be the value of a field")
        case float():
            return float(value)
        case str() | int() | Decimal() | None:
            return value
        case date() | time():
            return value.isoformat()
        case UUID() | os.PathLike():
            return str(value)
        case Mapping():
            return {str(name): _plain(each) for name, each in value.items()}
        case list() | tuple():
            return [_plain(each) for each in value]
    raise TypeError(f"a field cannot hold a {type(value).__name__}; give text, a number, a date, a list or a dict")
