"""From files to a checked, compiled revision: the one path for `check`, `preview`, `next` and the daemon."""
