"""Plays each scene at two sizes, or on each kind of store, and compares: `make bench`."""

import argparse
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing

from benchmarks.nginx import Nginx
from benchmarks.scale.scenes import SCENES, Scene
from benchmarks.scale.stage import Stage
from benchmarks.servers import broker_and_job_server, database_server
from tests.support.distance import Distance
from tests.support.rabbit import Rabbit

Setup = tuple[int, Callable[[], str | None]]
"""How many times the scene's size, and what makes an empty store."""


def compare(name: str, setups: list[Setup], rabbit: Rabbit, nginx: Nginx) -> None:
    """The ratio is that of the last setup to the first."""
    scene = SCENES[name]
    times, memory = zip(*(_play(scene, each, rabbit, nginx) for each in setups), strict=True)
    peaks = " | ".join(f"{each:.0f}" for each in memory)
    print(f"| **{scene.size * setups[0][0]:,} {scene.unit}** | node | peak MB | {peaks} | |")
    for face, step in times[0]:
        seconds = [each[face, step] for each in times]
        shown = " | ".join(f"{each:.2f}" for each in seconds)
        print(f"| {name} | {face} | {step} | {shown} | {seconds[-1] / seconds[0]:.1f} |", flush=True)


def _play(scene: Scene, setup: Setup, rabbit: Rabbit, nginx: Nginx) -> tuple[dict[tuple[str, str], float], float]:
    servers = nginx, rabbit if scene.has_rabbit else None, setup[1]()
    with tempfile.TemporaryDirectory() as folder, closing(Stage(folder, scene.size * setup[0], *servers)) as stage:
        scene.play(stage)
        return stage.seconds, stage.megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", metavar="SCENE", help=f"By default all: {', '.join(SCENES)}.")
    parser.add_argument("--postgresql", action="store_true", help="As the store, instead of SQLite.")
    parser.add_argument("--stores", type=int, metavar="TIMES", help="Compare the stores, at so many times the size.")
    options = parser.parse_args()
    with ExitStack() as stack:
        servers, postgres = stack.enter_context(broker_and_job_server()), stack.enter_context(database_server())
        distance = stack.enter_context(Distance(postgres.port))
        if options.stores:
            stores = lambda: None, postgres.new_database, lambda: distance.to(postgres.new_database())
            setups, heads = [(options.stores, each) for each in stores], ["SQLite", "PostgreSQL", "1 ms away"]
        else:
            store = postgres.new_database if options.postgresql else lambda: None
            setups, heads = [(1, store), (10, store)], ["Small", "Ten times"]
        print(f"| Scene | Face | Step | {', s | '.join(heads)}, s | Ratio |\n{'|---' * (len(heads) + 4)}|")
        for name in options.scenes or SCENES:
            compare(name, setups, *servers)


if __name__ == "__main__":
    main()
