import socket
import time
from random import SystemRandom

import psutil


def until(condition, seconds=30, pause=None):
    """Returns the condition's first true result.

    Without a `pause`, it asks less often the longer it has waited and the more the question costs, so that waiting
    leaves the processor to the work that it waits for.
    """
    began = time.monotonic()
    while True:
        used = time.thread_time()
        if result := condition():
            return result
        waited, cost = time.monotonic() - began, time.thread_time() - used
        assert waited < seconds, f"still not true after {seconds} s"
        time.sleep(pause or min(max(0.005, waited / 10, cost * 4), 0.15))


def free_port():
    """Below the range that outgoing connections use, so that it stays free while its server is down."""
    while True:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", SystemRandom().randrange(10_000, 32_000)))
            except OSError:
                continue
            return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
