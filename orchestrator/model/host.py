"""What the operating system says of this process."""

import getpass
import os
from functools import cache


@cache
def system_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"
