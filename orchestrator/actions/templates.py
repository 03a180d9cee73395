"""`{name}` in an argument or a file's name: a parameter, or a context value with an optional `:format`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.actions import context_values
from orchestrator.actions.parameters import Binding, Type, implied, strftime_layout
from orchestrator.actions.scope import Scope
from orchestrator.model.problems import Position
from orchestrator.model.runs import Job

# Other braces, as in `find -exec {}` or an awk program, are plain text.
_PLACEHOLDER = re.compile(r"\{\{([A-Za-z_]\w*(?::%[^{}]*)?)\}\}|\{([A-Za-z_]\w*)(?::(%[^{}]*))?\}")


@dataclass(frozen=True)
class Template:
    pieces: tuple[str | Binding, ...]

    @property
    def bindings(self) -> tuple[Binding, ...]:
        return tuple(piece for piece in self.pieces if isinstance(piece, Binding))

    def fill(self, job: Job, fit: Callable[[Binding, str], str] = lambda _, text: text) -> str:
        return "".join(each if isinstance(each, str) else fit(each, text_of(each, job)) for each in self.pieces)


def text_of(binding: Binding, job: Job) -> str:
    if "\0" in (text := binding.one_text(binding.read(job))):
        raise binding.refusal("the value holds a NUL character")
    return text


def compile_template(text: str, at: Position, known: Mapping[str, Binding], scope: Scope) -> Template:
    pieces: list[str | Binding] = []
    position = 0
    for match in _PLACEHOLDER.finditer(text):
        pieces.append(text[position : match.start()])
        position, (escaped, name, layout) = match.end(), match.groups()
        try:
            pieces.append(f"{{{escaped}}}" if escaped else _binding(name, layout, at, known, scope))
        except ValueError as error:
            scope.problems.error(at, f"{match[0]} {error}")
    return Template((*pieces, text[position:]))


def _binding(name: str, layout: str | None, at: Position, known: Mapping[str, Binding], scope: Scope) -> Binding:
    if name in known and not layout:
        return known[name]
    if name not in context_values.NAMES:
        fix = scope.problems.hints.did_you_mean(name, known, context_values.NAMES)
        raise ValueError(
            f"is neither a parameter nor a context value{fix or f'; for the text itself write {{{{{name}}}}}'}"
        )
    return implied(name, name, Type.CONTEXT, at, scope, format=layout and strftime_layout(layout))


def all_of(declared: Sequence[Binding], *used: Sequence[Binding]) -> tuple[Binding, ...]:
    """Lists each parameter once, whether it was declared or is implied by its use."""
    return tuple({id(each): each for some in (declared, *used) for each in some}.values())
