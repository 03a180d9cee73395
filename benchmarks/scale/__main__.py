"""Plays each scene at both sizes, and compares: `make bench`."""

import argparse
import tempfile
from contextlib import ExitStack, closing

from benchmarks.scale.scenes import SCENES
from benchmarks.scale.stage import Stage
from benchmarks.servers import broker_and_job_server, database_server


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", metavar="SCENE", help=f"By default all: {', '.join(SCENES)}.")
    parser.add_argument("--postgresql", action="store_true", help="As the store, instead of SQLite.")
    options = parser.parse_args()
    print("| Scene | Face | Step | Small, s | Ten times, s | Ratio |\n|---|---|---|---|---|---|")
    with ExitStack() as stack:
        rabbit, nginx = stack.enter_context(broker_and_job_server())
        postgres = options.postgresql and stack.enter_context(database_server())
        for name in options.scenes or SCENES:
            scene, times, memory = SCENES[name], [], []
            for size in (scene.size, scene.size * 10):
                servers = nginx, rabbit if scene.has_rabbit else None, postgres.new_database() if postgres else None
                with tempfile.TemporaryDirectory() as folder, closing(Stage(folder, size, *servers)) as stage:
                    scene.play(stage)
                    times.append(stage.seconds)
                    memory.append(stage.megabytes)
            print(f"| **{scene.size:,} {scene.unit}** | node | peak MB | {memory[0]:.0f} | {memory[1]:.0f} | |")
            for (face, step), small in times[0].items():
                large = times[1][face, step]
                print(f"| {name} | {face} | {step} | {small:.2f} | {large:.2f} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()
