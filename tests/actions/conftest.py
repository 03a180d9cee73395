import importlib
import sys

import pytest

from orchestrator.compiler.settings import action_plugins
from orchestrator.config.plugins import installed_plugins


class Packages:
    """A folder of installed packages, which is on the path of this process and of those that it starts."""

    def __init__(self, folder):
        self.folder = folder

    def add(self, name, code="", files=None, **entry_points):
        """As `pip` would leave it. `actions` and `presets` each hold the lines of that group."""
        groups = "".join(f"[orchestrator.{group}]\n{lines}\n" for group, lines in entry_points.items())
        contents = {
            f"{name}/__init__.py": code,
            f"{name}-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
            f"{name}-1.dist-info/entry_points.txt": groups,
            **{f"{name}/{file}": text for file, text in (files or {}).items()},
        }
        for path, text in contents.items():
            (self.folder / path).parent.mkdir(exist_ok=True)
            (self.folder / path).write_text(text)
        self.restart()

    def remove(self, name):
        (self.folder / f"{name}-1.dist-info/entry_points.txt").unlink()
        self.restart()

    def restart(self):
        """Forgets the plugins, as a new process would."""
        for name in {path.name for path in self.folder.iterdir()} & sys.modules.keys():
            del sys.modules[name]
        importlib.invalidate_caches()
        installed_plugins.cache_clear()
        action_plugins.cache_clear()


@pytest.fixture
def packages(tmp_path, monkeypatch):
    (folder := tmp_path / "packages").mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=":")
    yield (packages := Packages(folder))
    packages.restart()
