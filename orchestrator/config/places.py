"""Where the store, the wallet and fetched WSDLs are kept by default. They have to outlive a release's folder."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.model.problems import Refusal

_NAME = ".orchestrator"
_STORE = "store.db"
_IDENTIFIER = re.compile(rb"<Identifier>\s*([^<\s]+)")


@dataclass(frozen=True)
class _Link:
    """A link that leads to the release which holds a path, or to another release beside that."""

    link: Path
    release: Path
    is_of_releases: bool
    """Whether it plainly is one that deployments swap. People make links to folders for other reasons too."""

    @property
    def is_current(self) -> bool:
        return self.link.resolve() == self.release

    def state_folder(self, folder: Path) -> Path:
        return self.link.with_name("-".join([_NAME, self.link.name, *folder.relative_to(self.release).parts]))


def as_typed(path: str | os.PathLike[str]) -> str:
    """Absolute, and still through any link by which the shell came to the current folder."""
    with suppress(KeyError, OSError):
        if not str(path).startswith("..") and os.path.samefile(os.environ["PWD"], "."):
            return os.path.normpath(os.path.join(os.environ["PWD"], path))
    return os.path.abspath(path)


def state_folder(config: str) -> str:
    """Beside the configuration or, if it lies in a release that a link leads to, beside that link."""
    usual, beside_links = Path(config).parent / _NAME, _beside_links(config)
    if _points_to_another_link(usual, beside_links):
        usual = next(iter(beside_links))
    elif (usual / _STORE).exists():
        return os.path.realpath(usual)
    in_use = [each for each in beside_links if (each / _STORE).exists()] + [
        each for each in (usual, *beside_links) if each.exists()
    ]
    creatable = [each for each, is_for_new in beside_links.items() if is_for_new and os.access(each.parent, os.W_OK)]
    return os.path.realpath([*in_use, *creatable, usual][0])


def default_store(config: str) -> str:
    store = Path(state_folder(config), _STORE)
    if others := [
        each for each in _beside_links(config) if (each / _STORE).exists() and each.resolve() != store.parent
    ]:
        raise Refusal(
            f"there are two stores for this configuration, {store} and {others[0] / _STORE}; "
            "move the folder of the one that is not in use away, or name the other with --db"
        )
    return str(store)


def check_new_store(store: str, config: str | os.PathLike[str], *, is_default: bool) -> None:
    """A second store would start every job a second time."""
    if os.path.exists(store):
        return
    typed = Path(as_typed(config if is_default else store))
    folder, file = Path(os.path.realpath(typed.parent)), _in_real_folder(Path(as_typed(config)))
    links = [each for each in _links(typed.parent) if each.is_current or _leads_to_the_like_of(each, file)]
    own = folder / (f"{_NAME}/{_STORE}" if is_default else typed.name)
    releases = [each for each in links if each.is_of_releases]
    lasting = [each.state_folder(folder) for each in releases or links if is_default]
    on_purpose = f"To start a new store on purpose, create the empty file {store}"
    beside_links = [each / _STORE for each in lasting if releases]
    left_behind = [store for each in releases if is_default and each.is_current for store in _left_behind(each)]
    for other in filter(os.path.isfile, [*beside_links, *_in_other_releases(own, links, file), *left_behind]):
        is_movable = lasting and other.resolve().parent not in lasting
        move = f"stop its nodes and move {other.parent} to {lasting[0]}, or " if is_movable else ""
        raise Refusal(
            f"there is no store at {store}, but what looks like another release has one at {os.path.realpath(other)}. "
            f"If it is of the same deployment, {move}name that with --db. {on_purpose}"
        )
    for each in releases if is_default else ():
        if each.is_current and Path(store).is_relative_to(each.release):
            raise Refusal(
                f"a store at {store} would be left behind when {each.link} is led to the next release; create the "
                f"folder {each.state_folder(folder)} for this user, or name a lasting place with --db. {on_purpose}"
            )


def _in_real_folder(file: Path) -> Path:
    return Path(os.path.realpath(file.parent), file.name)


def _leads_to_the_like_of(link: _Link, config: Path) -> bool:
    if not config.is_relative_to(link.release):
        return True
    there = link.link / config.parent.relative_to(link.release)
    return any(
        _is_a_configuration(each) and not _are_unrelated(config, each)
        for each in {there / config.name, *there.glob("*.xml")}
    )


def _is_a_configuration(file: Path) -> bool:
    with suppress(OSError):
        return b"<BatchOrchestration" in file.read_bytes()
    return False


def _left_behind(link: _Link) -> set[Path]:
    """The stores beside the link whose folders no longer hold a configuration, as when a release has moved it."""
    stores = {each / _STORE for each in _entries(link.link.parent) if _link_of(each) == link.link}
    for file in link.release.rglob("*.xml") if any(map(os.path.isfile, stores)) else ():
        if _is_a_configuration(file):
            stores.discard(link.state_folder(file.parent) / _STORE)
    return stores


def _link_of(state: Path) -> Path | None:
    """The link beside which this state folder was made."""
    named = (
        each for each in _entries(state.parent, links=True) if f"{state.name}-".startswith(f"{_NAME}-{each.name}-")
    )
    return max(named, key=lambda each: len(each.name), default=None)


def _in_other_releases(store: Path, links: list[_Link], config: Path) -> Iterator[Path]:
    """The same path in each folder beside its release, unless the configuration there plainly is another one."""
    releases = [each.release for each in links if each.is_of_releases or each.is_current]
    releases += [each for each in store.parents if each.parent.name == "releases"]
    for release in dict.fromkeys(releases):
        for other in _entries(release.parent):
            if os.path.isfile(path := other / store.relative_to(release)) and not (
                config.is_relative_to(release) and _are_unrelated(config, other / config.relative_to(release))
            ):
                yield path


def _are_unrelated(*configs: Path) -> bool:
    """Whether both name orchestrations, and none of the same name."""
    with suppress(OSError):
        one, other = (set(_IDENTIFIER.findall(each.read_bytes())) for each in configs)
        return bool(one and other and one.isdisjoint(other))
    return False


def point_to_state_folder(config: str) -> None:
    """So that the configuration's real path leads to the same store."""
    usual, actual = Path(config).parent / _NAME, state_folder(config)
    with suppress(OSError):
        if os.path.realpath(usual) != actual:
            usual.symlink_to(actual)


def _points_to_another_link(usual: Path, beside_links: Collection[Path]) -> bool:
    """Two deployments may share a release, each through a link of its own."""
    target, typed = Path(os.path.realpath(usual)), _typed_link(usual.parent)
    other = _link_of(target) if usual.is_symlink() else None
    if not (typed and other) or any(each.resolve() == target for each in beside_links):
        return False
    if (next(iter(beside_links)) / _STORE).exists():
        return True
    is_a_shortcut = any(os.path.samestat(link.lstat(), typed.lstat()) for link, _ in _links_in(other))
    release = typed.resolve()
    is_of_releases = release.parent.name == "releases" or _looks_like_a_release(typed, release)
    return not is_a_shortcut and (is_of_releases or typed.parent.resolve() == other.parent)


def _beside_links(config: str) -> dict[Path, bool]:
    """Each with whether a new store would belong there. The links in its path come first."""
    folder = Path(config).parent
    real, typed = Path(os.path.realpath(folder)), _typed_link(folder)
    folders = {
        link.with_name("-".join([_NAME, link.name, *below.parts])): link == typed for link, below in _links_in(folder)
    }
    for each in _links(folder):
        if each.is_current and not (typed and typed.resolve() == each.release):
            folders.setdefault(each.state_folder(real), each.is_of_releases)
    return folders


def _links_in(folder: Path) -> Iterator[tuple[Path, Path]]:
    """The link in its path and those that this leads through, each with the rest of the path."""
    while (link := _typed_link(folder)) and link.exists():
        yield link, (below := folder.relative_to(link))
        folder = Path(os.path.normpath(link.parent.resolve() / link.readlink() / below))


def _typed_link(folder: Path) -> Path | None:
    # Links at the top, such as /tmp and /var on some systems, belong to the machine.
    return next((each for each in (folder, *folder.parents) if len(each.parts) > 2 and each.is_symlink()), None)


def _links(folder: Path) -> Iterator[_Link]:
    """The link in its path, and those beside or one level above each of the folders that hold it."""
    real = Path(os.path.realpath(folder))
    if (typed := _typed_link(folder)) and real.is_relative_to(typed.resolve()):
        yield _Link(typed, typed.resolve(), _looks_like_a_release(typed, typed.resolve()))
    for release in (each for each in (real, *real.parents) if len(each.parts) > 3):
        for link in (each for place in release.parents[:2] if place.name for each in _entries(place, links=True)):
            if (
                Path(os.path.realpath(link)).parent == release.parent
                and link.is_dir()
                and not _is_pytests(link, release)
            ):
                yield _Link(link, release, _looks_like_a_release(link, release))


def _looks_like_a_release(link: Path, release: Path) -> bool:
    """As in `current -> anything`, `live -> releases/2` or `jobs -> jobs-1.4`."""
    is_numbered = any(map(str.isdigit, release.name)) and link.name != release.name
    return link.name == "current" or (
        is_numbered and (link.parent != release.parent or release.name.startswith(link.name))
    )


def _is_pytests(link: Path, folder: Path) -> bool:
    """It numbers its temporary folders, and links the latest."""
    is_temporary = any(each.name.startswith("pytest-") for each in folder.parents[:2])
    return is_temporary and link.name == f"{folder.name.rstrip('0123456789')}current" != "current"


def _entries(folder: Path, *, links: bool = False) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(Path(each.path) for each in entries if each.is_symlink() == links)
    return []
