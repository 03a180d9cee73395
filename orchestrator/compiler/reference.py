"""Writes the XSD and the reference page from the declarations: `make generated`."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.actions.presets.finding import folder_presets, preset_slots
from orchestrator.actions.registry import BUILT_IN_ACTIONS
from orchestrator.compiler.settings import Root
from orchestrator.config.describe import as_markdown, as_xsd
from orchestrator.config.documents import ROOT
from orchestrator.config.elements import Element, Slot, slots_of
from orchestrator.config.sources import Sources

_HEAD = """\
# Configuration reference

Every element of `orchestration.xml`. [Writing a configuration](configuration.md) explains the file as a whole.
`make generated` writes this page from the declarations in the source.

"""


def generated_files() -> dict[str, str]:
    return {"schemas/orchestration.xsd": as_xsd(ROOT, Root), "docs/reference.md": _HEAD + as_markdown(ROOT, Root)}


def installed_schema(config: str) -> str:
    """The XSD with all that this host's plugins add, and the settings of the presets beside this configuration."""

    def slots(element: type[Element]) -> Sequence[Slot]:
        found = (*slots_of(element), *element.prepared_slots())
        tag = next((each.name for each in BUILT_IN_ACTIONS if each.settings is element and each.prepare), None)
        of_folder = preset_slots(folder_presets(element, tag, Sources(config))) if tag else ()
        return (*found, *(slot for slot in of_folder if all(slot.name != each.name for each in found)))

    return as_xsd(ROOT, Root, slots)


if __name__ == "__main__":
    for name, content in generated_files().items():
        Path(name).write_text(content, encoding="utf-8")
