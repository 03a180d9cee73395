"""The command line, whose `serve` declares a silent node dead sooner. `Site.spawn_successor` runs this."""

from functools import partial

from orchestrator import daemon
from orchestrator.cli import main
from orchestrator.model.clock import Timing

SHORT_LEASE = Timing(lease_seconds=3, heartbeat_seconds=0.25)

if __name__ == "__main__":
    daemon.Daemon = partial(daemon.Daemon, timing=SHORT_LEASE)
    main(prog_name="orchestrator")
