import os

import pytest


def needs(is_installed, install):
    """Skips without the server, except in CI, where a skip would hide its tests."""
    if not is_installed:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"a server is missing; run: {install}")
