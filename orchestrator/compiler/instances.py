"""`for_each`: one definition becomes an orchestration for each instance of a product."""

from collections.abc import Sequence
from functools import partial

from orchestrator.compiler.extensions import all_extensions
from orchestrator.compiler.settings import Instance
from orchestrator.config.documents import ConfigDocument, Part
from orchestrator.config.elements import by_name
from orchestrator.config.nodes import XmlNode, node_of
from orchestrator.config.sources import Sources
from orchestrator.config.values import listed
from orchestrator.model.problems import Position, Problems


class Instances:
    def __init__(
        self, declared: Sequence[Instance], document: ConfigDocument, sources: Sources, problems: Problems
    ) -> None:
        self._document, self._problems = document, problems
        self._of_product: dict[str, list[Instance]] = {}
        self._values: dict[str, dict[str, str]] = {}
        for instance in by_name(declared, "instance", problems).values():
            self._of_product.setdefault(instance.product, []).append(instance)
            values = self._values[instance.name] = {"INSTANCE": instance.name, "PRODUCT": instance.product}
            for name, variable in by_name(instance.variables, "variable", problems).items():
                given = sources.environment(variable.env) if variable.env else None
                values[name] = variable.value if given is None else given.strip()
        self._products = {
            (part.element.findtext("{*}Identifier") or "").strip(): product
            for part in document.parts
            if (product := _product_of(part))
        }

    def __repr__(self) -> str:
        return repr((self._values, self._products))

    def served_by(self, part: Part) -> Sequence[Instance | None]:
        if not (product := _product_of(part)):
            return [None]
        if product not in self._of_product:
            fix = self._problems.hint(product, self._of_product)
            fix = fix or f'; declare <Instance name="..." product="{product}"/>'
            self._problems.error(Position(part.file, part.line), f'no <Instance> has the product "{product}"{fix}')
        return self._of_product.get(product, [])

    def node_of(self, part: Part, instance: Instance | None) -> XmlNode:
        node, variables = node_of(part.element, part.file, self._problems), self._document.variables
        (variables.overlaid(self._values[instance.name]) if instance else variables).expand_tree(node, self._problems)
        if self._products:
            for then in node.named("then"):
                then.text = self._meant(then.text, instance)
            for extension in all_extensions().values():
                extension.resolve_names(node, partial(self._meant, instance=instance))
        if instance:
            _make_its_own(node, instance)
        return node

    def _meant(self, names: str, instance: Instance | None) -> str:
        """A definition of the same product means the same instance's; one of another means all of that one's."""

        def instances_of(product: str) -> Sequence[Instance]:
            return [instance] if instance and instance.product == product else self._of_product.get(product, [])

        return " ".join(
            each
            for name in listed(names)
            for each in (
                [f"{name}.{one.name}" for one in instances_of(self._products[name])]
                if name in self._products
                else [name]
            )
        )


def _product_of(part: Part) -> str:
    return part.element.get("for_each", "").strip()


def _make_its_own(node: XmlNode, instance: Instance) -> None:
    def suffixed(names: str) -> list[str]:
        return [f"{name}.{instance.name}" for name in listed(names)]

    for identifier in node.named("Identifier"):
        identifier.text += f".{instance.name}" * bool(identifier.text)
        identifier.attributes["was"] = " ".join(suffixed(identifier.attributes.get("was", "")))
    tags = node.attributes.get("tags", "")
    node.attributes["tags"] = " ".join([*listed(tags), *suffixed(tags), instance.name])
    if not instance.enabled:
        node.attributes["enabled"] = "false"
