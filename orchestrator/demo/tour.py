"""Runs a copy of the example, so that no real store and no real server is ever touched."""

import asyncio
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from orchestrator.bundled import FOLDER
from orchestrator.compiler.compiler import compile_file
from orchestrator.daemon import Daemon
from orchestrator.demo.job_server import JobServer
from orchestrator.demo.showcase import add_showcase, set_the_scene
from orchestrator.messaging.rabbitmq.address import Broker
from orchestrator.model.clock import Clock
from orchestrator.model.problems import Refusal
from orchestrator.store.database import Store
from orchestrator.web.listener import listen
from orchestrator.web.sessions import SIGN_IN


async def run_demo(
    folder: Path | None, broker: Broker | None, seconds: float | None, say: Callable[[str], None]
) -> None:
    with ExitStack() as stack:
        config = _copy_example(
            folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="orchestrator-demo-")))
        )
        async with JobServer(say).listening() as url:
            os.environ["JOB_SERVER"] = url
            compilation = compile_file(config)
            if real := [each.origin for each in compilation.require().endpoints.values() if each.origin != url]:
                raise Refusal(f"the example has been edited to use {real[0]}; a demo sends nothing to a real server")
            store = Store(str(config.parent / ".orchestrator" / "store.db"), Clock(), create=True)
            stack.callback(store.close)
            listener = listen("127.0.0.1:0")
            assert listener
            say(
                _welcome(
                    config, store, url, f"{listener.url}{SIGN_IN}?token={set_the_scene(store, compilation.require())}"
                )
            )
            daemon = Daemon(store, compilation, broker, drain_seconds=5, listener=listener)
            if seconds is not None:
                asyncio.get_running_loop().call_later(seconds, daemon.stop)
            await daemon.run(handle_signals=True)


def _copy_example(folder: Path) -> Path:
    config = folder.absolute() / "config" / "orchestration.xml"
    marker = folder / ".demo"
    if not marker.exists():
        if folder.exists() and any(folder.iterdir()):
            raise Refusal(f"{folder} is not empty; give the demo a folder of its own")
        for name in ("config", "flows", "schemas"):
            shutil.copytree(FOLDER / name, folder / name, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        add_showcase(config)
        marker.touch()
    return config


def _welcome(config: Path, store: Store, url: str, link: str) -> str:
    program = Path(sys.argv[0])
    command = shlex.quote(str(program.absolute()) if program.name == "orchestrator" else "orchestrator")
    return (
        f"{'Created' if store.was_created else 'Opened'} the store {store.name}\n"
        f"A simulated job server listens on {url}\n"
        f"\nOpen the console, which this link signs you in to:\n\n  {link}\n\n"
        "Edit the configuration while this runs, and try these in another terminal. Ctrl-C stops.\n\n"
        "  unset ORCHESTRATOR_DB ORCHESTRATOR_BROKER\n"
        f"  export ORCHESTRATOR_CONFIG={shlex.quote(str(config))}\n"
        f"  {command} runs\n"
        f"  {command} start WTIMER --wait\n"
        "\nThe workflow RETRAIN prepares data, trains a model and scores with it. The paint shop's new model is worse\n"
        "than its last, so that run waits for you. Answer in the console, or take RUN from the second command.\n\n"
        f"  {command} start RETRAIN Line=press --wait\n"
        f"  {command} approvals\n"
        f"  {command} show RUN\n"
        f"  {command} approve RUN review\n"
    )
