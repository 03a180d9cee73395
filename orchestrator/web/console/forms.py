"""What a form is: a function that says what it has done, and may name the page to go to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from orchestrator.accounts.roles import AccountRole
from orchestrator.actions.paths import fields_from_paths
from orchestrator.messaging.formats import json_fields
from orchestrator.model.fields import Fields
from orchestrator.model.problems import Refusal, quoted
from orchestrator.web.console.visits import Visit

T = TypeVar("T")


@dataclass(frozen=True)
class Done:
    said: str
    """What was done, in the past tense, so that it stays true."""
    page: str | None = None


@dataclass(frozen=True)
class Form:
    perform: Callable[[Visit], Done]
    role: AccountRole
    is_long: bool
    """Whether it commits by itself. Any other form is one transaction, which a refusal rolls back."""


class Forms(dict[str, Form]):
    """A module's forms by name. Used as a decorator, it registers a function under the function's name."""

    def __call__(
        self, role: AccountRole = AccountRole.OPERATOR, *, is_long: bool = False
    ) -> Callable[[Callable[[Visit], Done]], None]:
        return lambda perform: self.__setitem__(perform.__name__, Form(perform, role, is_long))


def required(value: T | None, what: str) -> T:
    if not value:
        raise Refusal(f"say {what}")
    return value


def typed_fields(text: str) -> Fields:
    """Reads a line of `Name=value` for each field, which gives text, or one JSON object."""
    if text.startswith("{"):
        return json_fields(text.encode())
    return fields_from_paths(typed_pairs(text))


def typed_pairs(text: str) -> list[tuple[str, str]]:
    lines = [line.partition("=") for line in text.splitlines() if line.strip()]
    for name, _, _ in (each for each in lines if not each[1]):
        raise Refusal(f'{quoted(name)} is not Name=value; write one on each line, or JSON such as {{"Amount": 80}}')
    return [(name.strip(), value.strip()) for name, _, value in lines]
