"""Where the store, the wallet and fetched WSDLs are kept by default."""

import os
from contextlib import suppress
from pathlib import Path

_NAME = ".orchestrator"


def as_typed(path: str | os.PathLike[str]) -> str:
    """Absolute, and still through any link by which the shell came to the current folder."""
    with suppress(KeyError, OSError):
        if not str(path).startswith("..") and os.path.samefile(os.environ["PWD"], "."):
            return os.path.normpath(os.path.join(os.environ["PWD"], path))
    return os.path.abspath(path)


def state_folder(config: str) -> str:
    """Beside the configuration or, if it is reached through a link that a release may swap, beside that link."""
    usual = Path(config).parent / _NAME
    # Links at the top, such as /tmp and /var on some systems, belong to the machine.
    link = next((each for each in Path(config).parents if len(each.parts) > 2 and each.is_symlink()), None)
    if link is None or os.path.exists(usual) or not os.access(link.parent, os.W_OK):
        return os.path.realpath(usual)
    return os.path.realpath(link.with_name("-".join([_NAME, *usual.parent.relative_to(link.parent).parts])))


def point_to_state_folder(config: str) -> None:
    """So that the configuration's real path leads to the same store."""
    usual, actual = Path(config).parent / _NAME, state_folder(config)
    with suppress(OSError):
        if os.path.realpath(usual) != actual:
            usual.symlink_to(actual)
