"""Writes the XSD and the reference page from the declarations: `make generated`."""

from pathlib import Path

from orchestrator.compiler.settings import Root
from orchestrator.config.describe import as_markdown, as_xsd
from orchestrator.config.documents import ROOT

_HEAD = """\
# Configuration reference

Every element of `orchestration.xml`. [Writing a configuration](configuration.md) explains the file as a whole.
`make generated` writes this page from the declarations in the source.

"""


def generated_files() -> dict[str, str]:
    return {"schemas/orchestration.xsd": as_xsd(ROOT, Root), "docs/reference.md": _HEAD + as_markdown(ROOT, Root)}


if __name__ == "__main__":
    for name, content in generated_files().items():
        Path(name).write_text(content, encoding="utf-8")
