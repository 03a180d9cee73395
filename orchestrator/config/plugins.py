"""Finds what installed packages add through entry points. A group is scanned once, when it is first needed."""

from dataclasses import dataclass, replace
from functools import cache
from types import ModuleType

ACTION_GROUP, PRESET_GROUP = "orchestrator.actions", "orchestrator.presets"


@dataclass(frozen=True)
class Plugin:
    name: str
    """The entry point's name, which is that of the action or the preset."""
    package: str
    value: object = None
    failure: str | None = None
    """Why it cannot be used."""

    def failing(self, why: str) -> "Plugin":
        return replace(self, value=None, failure=f'"{self.name}" of the plugin {self.package} cannot be used: {why}')


@cache
def installed_plugins(group: str) -> dict[str, Plugin]:
    from importlib.metadata import entry_points

    found: dict[str, Plugin] = {}
    for entry in sorted(entry_points(group=group), key=lambda each: each.value):
        plugin = Plugin(entry.name, entry.dist.name if entry.dist else entry.module)
        if first := found.get(entry.name):
            # Neither wins, since nodes that had only one of them would do different things.
            found[entry.name] = first.failing(f"the plugin {plugin.package} has that name too; uninstall one of them")
            continue
        try:
            found[entry.name] = replace(plugin, value=entry.load())
        except (Exception, SystemExit) as error:
            found[entry.name] = plugin.failing(f"loading {entry.value} raised {error_text(error)}")
    return found


def plugin_preset(file_name: str) -> bytes | str:
    """The content of a file such as `acme.rest.xml`. Else why its plugin is broken, or "" if no plugin has it."""
    from importlib.resources import files

    if not (plugin := installed_plugins(PRESET_GROUP).get(file_name.rsplit(".", 2)[0])):
        return ""
    if not isinstance(plugin.value, ModuleType) or not hasattr(plugin.value, "__path__"):
        return plugin.failure or str(plugin.failing("its entry point has to name the package with its file").failure)
    try:
        return files(plugin.value).joinpath(file_name).read_bytes()
    except OSError:
        return ""


def error_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
