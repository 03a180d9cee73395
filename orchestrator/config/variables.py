"""`${NAME}` in any text or attribute."""

import re
from collections.abc import Mapping

from orchestrator.config.nodes import XmlNode
from orchestrator.config.sources import Sources
from orchestrator.model.problems import Hints, Problems, Refusal

_REFERENCE = re.compile(r"\$\$\{|\$\{([^{}]*)(\}?)")
_LENGTH_LIMIT = 1024 * 1024
_TOTAL_LIMIT = 128 * _LENGTH_LIMIT
_DEPTH_LIMIT = 32


class Variables:
    def __init__(self, written: Mapping[str, str], final: Mapping[str, str], first: "Variables | None" = None) -> None:
        """Written values may refer to other variables. Final ones are taken as they are."""
        self._written = written
        self._given = final
        self._final = dict(final)
        self._first = first or self
        self._total = 0
        self._hints: Hints = first._hints if first else Hints()

    def __repr__(self) -> str:
        return repr((self._written, self._final))

    @classmethod
    def declared_in(cls, nodes: list[XmlNode], sources: Sources, problems: Problems) -> "Variables":
        first: dict[str, XmlNode] = {}
        overrides = {}
        for node in nodes:
            name = node.attributes.get("name", "")
            if first.setdefault(name, node) is not node:
                problems.error(node.at, f'variable "{name}" is already declared at {first[name].at}; remove one')
            if not (env := node.attributes.get("env")):
                continue
            if (value := sources.environment(env)) is not None:
                overrides[name] = value.strip()
            elif not node.text:
                problems.warn(node.at, f'variable "{name}" is empty; set {env}, or write a value in the element')
        return cls({name: node.text for name, node in first.items()}, overrides)

    def overlaid(self, values: Mapping[str, str]) -> "Variables":
        """With an instance's own, which those that refer to them then use too."""
        return Variables(self._written, {**self._given, **values}, self._first)

    def expand_tree(self, node: XmlNode, problems: Problems) -> None:
        try:
            node.text = self.expand(node.text)
            for name, value in node.attributes.items():
                node.attributes[name] = self.expand(value)
        except Refusal as refusal:
            problems.error(node.at, str(refusal))
            node.is_broken = True
        for child in node.children:
            self.expand_tree(child, problems)

    def expand(self, text: str, within: tuple[str, ...] = ()) -> str:
        if "${" not in text:
            return text
        length = 0

        def replacement(reference: re.Match[str]) -> str:
            nonlocal length
            if reference[1] is None:
                return "${"
            if not reference[2]:
                raise Refusal("${ has no closing brace; close it, or write $${ to mean the characters themselves")
            value = self._value(reference[1].strip(), within)
            if (length := length + len(value)) > _LENGTH_LIMIT:
                raise Refusal("the variables in this value expand to more than a million characters")
            self._first._total += len(value)
            if self._first._total > _TOTAL_LIMIT:
                raise Refusal("the configuration's variables expand to more than 128 million characters in all")
            return value

        return _REFERENCE.sub(replacement, text)

    def _value(self, name: str, within: tuple[str, ...]) -> str:
        if name not in self._final:
            if name not in self._written:
                fix = self._hints.hint(name, self._written) or f'; declare it: <Variable name="{name}" env="{name}"/>'
                raise Refusal(f'variable "{name}" is not declared{fix}')
            if name in within:
                raise Refusal(f"variables refer to each other in a circle: {' > '.join([*within, name])}")
            if len(within) == _DEPTH_LIMIT:
                raise Refusal(f"variables refer to each other more than {_DEPTH_LIMIT} deep")
            self._final[name] = self.expand(self._written[name], (*within, name))
        return self._final[name]
