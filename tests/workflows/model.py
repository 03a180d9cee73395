"""The rules of workflows, for one run, in memory. It shares no code with the product."""

from dataclasses import dataclass, field

AT_WORK = ("queued", "sending", "unknown")


@dataclass(frozen=True)
class Step:
    name: str
    kind: str
    """`step`, `approval`, `signal` or `delay`."""
    after: tuple = ()
    when: bool | tuple = True
    """A constant, or an earlier step and whether it must have failed."""
    items: int | None = None
    parallel: int = 100
    has_undo: bool = False
    may_fail: bool = False
    minutes: int | None = None


@dataclass(eq=False)
class Call:
    """One item of a step, or the undo of one."""

    step: Step
    item: int | None
    state: str = "waiting"
    was_sent: bool = False
    is_in_doubt: bool = False
    """It was unknown, and is queued to be sent again."""
    outputs: dict | None = None
    undoes: "Call | None" = None
    run_id: int | None = None


@dataclass
class Progress:
    state: str = "pending"
    is_done: bool = False
    calls: list = field(default_factory=list)
    outputs: object = None
    since: int | None = None


class Model:
    def __init__(self, world):
        """`world` has the live `graph`, and the time in `minutes`."""
        self.world, self.kept_signals = world, {}
        self.begin_afresh()

    def begin_afresh(self):
        self.graph = self.world.graph
        self.steps = {step.name: Progress() for step in self.graph}
        self.phase, self.is_cancelled = "going", False
        self.to_undo = []
        """A list for each commit. Which of one commit's successes is the newest is not defined."""
        self.undo, self.has_undone, self.restarts = None, False, False
        self.settle()

    @property
    def state(self):
        ended = {"succeeded": "succeeded", "undo failed": "failed", "stopped": "failed"}
        return "cancelled" if self.phase == "stopped" and self.is_cancelled else ended.get(self.phase, "running")

    def calls(self, *states):
        calls = [call for progress in self.steps.values() for call in progress.calls]
        return [call for call in [*calls, self.undo] if call and call.state in states]

    def waiting(self, kind):
        return [step for step in self.graph if step.kind == kind and self.steps[step.name].state == "waiting"]

    def holding_up(self):
        """The steps whose failure keeps the workflow from going on."""
        return [
            step
            for step in self.graph
            if not (step.may_fail or (progress := self.steps[step.name]).is_done)
            and (progress.state == "failed" or any(call.state == "failed" for call in progress.calls))
        ]

    @property
    def may_go_on(self):
        return self.phase in ("stopping", "stopped") and not (self.has_undone or self.is_cancelled)

    # What happens to it

    def end_calls(self, endings):
        """These end in one commit. A call without outputs has failed."""
        for call, outputs in endings:
            call.state, call.outputs = "done" if outputs else "failed", outputs
            if outputs or call is self.undo:
                continue
            if self.is_cancelled:
                call.state = "waiting"  # It may be the cancellation that made it fail.
            elif not call.step.may_fail:
                self.stop()
        if new := [call for call, outputs in endings if outputs and call.step.has_undo and call is not self.undo]:
            self.to_undo.append(new)
        self.settle()

    def answer(self, step, is_approved):
        self.end_step(step, "succeeded" if is_approved else "failed")
        self.settle()

    def signal(self, name, fields):
        """Returns whether it takes the Signal."""
        progress = self.steps.get(name)
        is_open = self.state == "running" and not self.is_cancelled
        if not (is_open and progress) or progress.is_done or name in self.kept_signals:
            return False
        if progress.state == "failed" and self.phase in ("stopping", "undoing"):
            return False
        self.kept_signals[name] = fields
        self.settle()
        return True

    def pass_time(self):
        waits = [step for step in self.graph if self.steps[step.name].state == "waiting"]
        for step in [each for each in waits if self.is_due(each)]:
            self.end_step(step, "succeeded" if step.kind == "delay" else "failed")
        self.settle()

    def cancel(self):
        self.is_cancelled = True
        self.stop()
        self.settle()

    def retry(self):
        if self.phase == "undo failed":
            self.go_on_undoing("queued", restarts=True)
        elif self.has_undone:
            self.begin_afresh()
        else:
            self.resume()

    def go_on_undoing(self, state, restarts=False):
        self.phase, self.undo.state, self.restarts = "undoing", state, restarts
        self.settle()

    def skip(self, step, outputs):
        progress = self.steps[step.name]
        for call in (each for each in progress.calls if each.state == "failed"):
            call.state, call.outputs = "done", outputs
        if step.kind == "step":
            progress.state = "running"
            self.end_if_over(step)
        else:
            self.end_step(step, "skipped", outputs)
        if not self.holding_up():
            self.resume()

    def resume(self):
        self.phase, self.is_cancelled = "going", False
        for progress in (each for each in self.steps.values() if not each.is_done):
            progress.state = "running" if progress.calls else "pending"
            for call in (each for each in progress.calls if each.state == "failed" and not each.step.may_fail):
                call.state = "waiting"
        self.settle()

    # What follows from that

    def settle(self):
        while any(self.move_on(step) for step in self.graph):
            pass
        if self.phase == "going" and all(progress.is_done for progress in self.steps.values()):
            self.phase = "succeeded"
        if self.phase == "stopping":
            self.withdraw()
        if self.phase == "stopping" and not self.calls(*AT_WORK):
            self.phase = "undoing"
        if self.phase == "undoing":
            self.undo_next()

    def move_on(self, step):
        """Returns whether the step has changed its state."""
        progress = self.steps[step.name]
        before, is_going = progress.state, self.phase == "going"
        if before == "pending" and is_going and all(self.steps[name].is_done for name in step.after):
            self.start(step)
        elif before == "running":
            room = step.parallel - sum(call.state in AT_WORK for call in progress.calls)
            for call in [each for each in progress.calls if each.state == "waiting" and is_going][:room]:
                call.state = "queued"
            self.end_if_over(step)
        elif before == "waiting" and is_going and step.name in self.kept_signals:
            self.end_step(step, "succeeded", self.kept_signals.pop(step.name))
        elif before == "waiting" and is_going and step.kind == "delay" and self.is_due(step):
            self.end_step(step, "succeeded")
        return progress.state != before

    def start(self, step):
        progress, when = self.steps[step.name], step.when
        if not (when if isinstance(when, bool) else (self.steps[when[0]].state == "failed") == when[1]):
            self.end_step(step, "skipped")
        elif step.kind == "step":
            items = [None] if step.items is None else range(1, step.items + 1)
            progress.state, progress.calls = "running", [Call(step, item) for item in items]
        else:
            progress.state = "waiting"
            # After a retry, a timeout counts anew and a delay does not.
            if step.kind != "delay" or progress.since is None:
                progress.since = self.world.minutes

    def is_due(self, step):
        return step.minutes and self.steps[step.name].since + step.minutes <= self.world.minutes

    def end_if_over(self, step):
        calls = self.steps[step.name].calls
        if all(call.state in ("done", "failed") for call in calls):
            outputs = [call.outputs for call in calls]
            state = "failed" if any(call.state == "failed" for call in calls) else "succeeded"
            self.end_step(step, state, outputs[0] if step.items is None else outputs)

    def end_step(self, step, state, outputs=None):
        progress = self.steps[step.name]
        progress.state, progress.outputs, progress.is_done = state, outputs, state != "failed" or step.may_fail
        if not progress.is_done:
            self.stop()

    def stop(self):
        if self.phase == "going":
            self.phase = "stopping"

    def withdraw(self):
        for progress in (each for each in self.steps.values() if each.state == "waiting"):
            progress.state = "pending"
        for call in (each for each in self.calls("queued") if self.is_cancelled or not each.was_sent):
            call.state, call.is_in_doubt = "unknown" if call.is_in_doubt else "waiting", False

    def undo_next(self):
        if self.undo and self.undo.state == "done":
            self.to_undo[-1].remove(self.undo.undoes)
            self.to_undo, self.undo = [each for each in self.to_undo if each], None
        if self.undo:
            self.phase = "undo failed" if self.undo.state == "failed" else "undoing"
        elif self.to_undo:
            self.undo, self.has_undone = Call(None, None, "queued"), True
        elif self.restarts and not self.is_cancelled:
            self.begin_afresh()
        else:
            self.phase = "stopped"
