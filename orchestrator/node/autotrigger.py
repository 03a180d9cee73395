"""AutoTrigger: wakes at each due instant, and has the firings sent."""

import asyncio
from contextlib import suppress
from datetime import datetime
from functools import partial

from orchestrator.node.node import Node
from orchestrator.schedule.local_time import seconds_of
from orchestrator.store.transaction import Topic
from orchestrator.timers.early_firings import follow_clock_back
from orchestrator.timers.firing import fire_due_timers
from orchestrator.timers.plans import SETBACK

# The wall clock may jump, so no sleep is longer than this.
_LOOK_SECONDS = 0.5


class AutoTrigger:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._replanned = node.listen(Topic.TIMERS)

    async def run(self) -> None:
        node = self._node
        await node.write(follow_clock_back)
        latest = node.clock.now()
        fire = partial(fire_due_timers, running_since=seconds_of(latest))
        next_due: datetime | None = None
        while True:
            self._replanned.clear()
            next_due = await (node.write if next_due and next_due <= node.clock.now() else node.look)(fire)
            while not self._replanned.is_set():
                now = node.clock.now()
                if latest - now > SETBACK:
                    await node.write(follow_clock_back)
                    latest = now
                    break
                latest = max(latest, now)
                left = (next_due - now).total_seconds() if next_due else _LOOK_SECONDS
                if left <= 0:
                    break
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._replanned.wait(), min(max(left, 0.001), _LOOK_SECONDS))
