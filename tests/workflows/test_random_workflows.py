"""Runs random graphs through failures, repairs, edits and crashes, and compares all that they do with a model.

The model names exactly the calls that may begin at each moment. So one that is lost, doubled or early is a difference.
"""

import os
import random
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import count

import pytest

from orchestrator.model.fields import from_json
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import State
from orchestrator.node import rescue
from orchestrator.node.sweep import sweep
from orchestrator.runs import repairs
from orchestrator.runs.advancing import advance
from orchestrator.runs.outcomes import record_outcomes
from orchestrator.runs.records import RUNS, read_runs, runs_by_id
from orchestrator.store.audit import Actor
from orchestrator.workflows import signals, steering, views
from tests.support.workflows import approval, json_request, output, step, wait, with_workers, worker, workflow
from tests.workflows.model import Model, Step

SEEDS = range(int(os.environ.get("SEEDS", "2")))
EVENTS = 300
ACTOR = Actor("operator", "test")
LISTS = {"L0": [], "L1": 1, "L2": [1, 2], "L3": [1, 2, 3], "L5": [1, 2, 3, 4, 5]}


def random_graph(pick, edit):
    """No two edits share a name, so that a run that took the wrong graph shows at once."""
    graph, undoes = [], pick.choice([0, 0.4, 0.9])
    for position in range(pick.randint(2, 7)):
        after = tuple(each.name for each in pick.sample(graph, min(position, pick.choice([0, 1, 1, 2, 3]))))
        kind = pick.choices(["step", "approval", "signal", "delay"], [8, 1, 1.5, 0.7])[0]
        when = pick.choice([*[True] * 7, False, *((name, pick.random() < 0.3) for name in after)])
        details = {"minutes": pick.randint(1, 3) if kind == "delay" else pick.choice([None, 2, 4])}
        if kind == "step":
            items = pick.choice([None, None, None, None, 0, 1, 2, 3, 5])
            details = {"items": items, "has_undo": pick.random() < undoes}
            details |= {"parallel": pick.choice([1, 2, 3, 100])} if items else {}
        may_fail = kind != "delay" and pick.random() < 0.25
        graph.append(Step(f"e{edit}s{position}", kind, after, when, may_fail=may_fail, **details))
    return graph


def with_outputs(graph):
    return [each.name for each in graph if each.kind in ("step", "signal")]


def as_xml(each, graph):
    match each.when:
        case (name, has_failed):
            when = f"states.{name} {'==' if has_failed else '!='} 'failed'"
        case holds:
            when = None if holds else "fields.Never"
    common = {"after": " ".join(each.after), "when": when, "on_failure": each.may_fail and "continue"}
    length = each.minutes and f"PT{each.minutes}M"
    if each.kind == "approval":
        return approval(each.name, timeout=length, **common)
    if each.kind != "step":
        return wait(
            each.name, **common, **{"for": length} if each.kind == "delay" else {"match": "Key", "timeout": length}
        )
    fields = {"Step": f"'{each.name}'"} | {f"Of_{name}": name for name in each.after if name in with_outputs(graph)}
    if each.items is not None:
        common |= {"for_each": f"fields.L{each.items}", "parallel": each.parallel}
    return step(each.name, starts="WORK", fields=fields, undo=each.has_undo and "UNDO", **common)


class Crash(Exception):
    pass


class World:
    def __init__(self, desk, seed, monkeypatch):
        self.desk, self.random, self.numbers = desk, random.Random(seed), count(1)
        self.node, self.minutes = "node", 0
        self.models = {}
        """By run."""
        self.claims, self.keys, self.seen = {}, {}, Counter()
        self.edit()
        self.crash_at_commits(monkeypatch)

    def crash_at_commits(self, monkeypatch):
        """Any transaction may do all its work, be rolled back, and be done again."""
        write, do, self.may_crash = self.desk.store.write, self.desk.do, False

        @contextmanager
        def crashing():
            with write() as tx:
                yield tx
                if self.may_crash and self.random.random() < 0.1:
                    self.seen["rollback"] += 1
                    raise Crash

        monkeypatch.setattr(self.desk.store, "write", crashing)
        monkeypatch.setattr(self.desk, "do", lambda *arguments: self.redoing(do, *arguments))

    def redoing(self, operation, *arguments):
        try:
            self.may_crash = True
            while True:
                with suppress(Crash):
                    return operation(*arguments)
        finally:
            self.may_crash = False

    def operate(self, operation, *arguments):
        return self.redoing(operation, self.desk.store, self.desk.catalog, ACTOR, *arguments)

    def repair(self, repair, run_id):
        self.operate(repairs.apply_to_runs, repair, [run_id])

    def some(self, options):
        options = list(options)
        return self.random.choice(options) if options else None

    def calls(self, *states):
        return [(model, call) for model in self.models.values() for call in model.calls(*states)]

    def among(self, *states):
        return [(run_id, model) for run_id, model in self.models.items() if model.state in states]

    def outputs(self):
        return {"N": next(self.numbers)}

    # What happens

    def edit(self):
        self.graph = graph = random_graph(self.random, next(self.numbers))
        steps = [as_xml(each, graph) for each in self.random.sample(graph, len(graph))]
        outputs = [output(name, name) for name in with_outputs(graph)]
        self.desk.deploy(*with_workers(workflow(*steps, *outputs), worker("WORK"), worker("UNDO")))

    def start(self):
        if len(self.among("running")) < 3:
            key = f"k{next(self.numbers)}"
            self.desk.send(json_request(Key=key, Never=False, **LISTS), content_type="application/json")
            self.desk.take_in()
            with self.desk.store.read() as tx:
                run_id = max(run.id for run in read_runs(tx, RUNS.filter_by(identifier="FLOW")))
            self.keys[run_id], self.models[run_id] = key, Model(self)
            self.claim()

    def end(self, chance_of_failure=0.15):
        sending = self.calls("sending")
        chosen = self.random.sample(sending, min(len(sending), self.random.choice([1, 1, 1, 2, 4])))
        endings = [
            (model, call, self.random.random() >= chance_of_failure and self.outputs()) for model, call in chosen
        ]
        self.finish(endings)

    def finish(self, endings):
        def record(tx, revision):
            outcomes = [
                (self.claims[call], Outcome(State.SUCCEEDED if given else State.FAILED, "x", outputs=given or None))
                for _, call, given in endings
            ]
            record_outcomes(tx, revision, outcomes)
            advance(tx, revision)

        self.desk.do(record)
        for model in self.models.values():
            model.end_calls([(call, given or None) for each, call, given in endings if each is model])

    def kill_the_node(self):
        self.desk.do(rescue.declare_dead, self.node, 0)
        self.node = f"node {next(self.numbers)}"
        self.desk.join(self.node)
        for _, call in self.calls("sending"):
            call.state = "unknown"

    def resolve(self):
        model, call = self.some(self.calls("unknown")) or (None, None)
        match call and self.random.choice(["late answer", "succeeded", "succeeded", "failed", "retry"]):
            case "late answer":
                self.finish([(model, call, self.outputs())])
            case "retry" if not model.is_cancelled:
                self.repair(repairs.RETRY, call.run_id)
                call.state, call.is_in_doubt = "queued", True
            case "succeeded" | "failed" as state:
                outputs = self.outputs() if state == "succeeded" else None
                self.repair(repairs.resolution(State(state), outputs), call.run_id)
                model.end_calls([(call, outputs)])

    def answer(self, chance_of_refusal=0.25):
        asked = [(run_id, each) for run_id, model in self.among("running") for each in model.graph]
        if not (chosen := self.some(each for each in asked if each[1].kind == "approval")):
            return
        (run_id, asked), is_approved = chosen, self.random.random() >= chance_of_refusal
        if asked in self.models[run_id].waiting("approval"):
            self.operate(steering.answer, run_id, asked.name, is_approved)
            self.models[run_id].answer(asked, is_approved)
        else:
            with pytest.raises(Refusal):
                self.operate(steering.answer, run_id, asked.name, is_approved)

    def signal(self):
        recent = {*(run_id for run_id, _ in self.among("running")), *list(self.models)[-2:]}
        waits = [(run_id, each) for run_id in sorted(recent) for each in self.models[run_id].graph]
        if chosen := self.some((run_id, each.name) for run_id, each in waits if each.kind == "signal"):
            run_id, name = chosen
            fields = {"Key": self.keys[run_id]} | self.outputs()
            if self.models[run_id].signal(name, fields):
                assert self.operate(signals.send_signal, "FLOW", name, fields) == run_id
            else:
                with pytest.raises(Refusal):
                    self.operate(signals.send_signal, "FLOW", name, fields)

    def pass_time(self):
        self.minutes += 1
        self.desk.move(minutes=1)
        self.desk.do(sweep)
        self.desk.do(advance)
        for model in self.models.values():
            model.pass_time()

    def cancel(self):
        if chosen := self.some(self.among("running")):
            self.repair(repairs.CANCEL, chosen[0])
            chosen[1].cancel()

    def retry(self):
        if chosen := self.some(self.among("failed", "cancelled")):
            self.repair(repairs.RETRY, chosen[0])
            chosen[1].retry()
            self.claim()

    def retry_a_call(self):
        model, call = self.some(self.calls("failed")) or (None, None)
        if call and call is model.undo:
            self.repair(repairs.RETRY, call.run_id)
            model.go_on_undoing("queued")
        elif call and model.may_go_on and call.step in model.holding_up():
            failed = (
                [each.state for each in model.steps[one.name].calls].count("failed") for one in model.holding_up()
            )
            if sum(count or 1 for count in failed) > 1:
                with pytest.raises(Refusal, match="have failed too"):
                    self.repair(repairs.RETRY, call.run_id)
            else:
                self.repair(repairs.RETRY, call.run_id)
                model.resume()
        self.claim()

    def skip(self):
        run_id, model = self.some(self.among("failed", "running")) or (None, None)
        if model and model.phase == "undo failed":
            self.operate(steering.skip_step, run_id, model.undo.undoes.step.name)
            model.go_on_undoing("done")
        elif model and model.may_go_on and (failed := self.some(model.holding_up())):
            outputs = {"By": "hand"} if failed.kind == "approval" else self.outputs()
            self.operate(steering.skip_step, run_id, failed.name, outputs)
            model.skip(failed, outputs)
        self.claim()

    # The judge

    def claim(self):
        by_key = {self.keys[run_id]: model for run_id, model in self.models.items()}
        # The second round finds a delay that was already over when a retry opened it again.
        for claim in [*self.desk.claim(self.node), *self.desk.claim(self.node)]:
            fields = from_json(claim.fields_json)
            model = by_key[fields["Key"]]
            call = (self.judge_undo if claim.identifier == "UNDO" else self.judge_work)(model, fields)
            assert call.state == "queued", f"{fields} begins, but it is {call.state} in a run that is {model.phase}"
            assert call.run_id in (None, claim.run_id), f"{fields} has a second run"
            call.state, call.was_sent, call.is_in_doubt = "sending", True, False
            call.run_id, self.claims[call] = claim.run_id, claim
            self.seen[claim.identifier] += 1
        assert [call for _, call in self.calls("queued")] == [], "these are lost"

    def judge_work(self, model, fields):
        calls = model.steps[fields["Step"]].calls
        call = next((each for each in calls if each.item == fields.get("Item")), None)
        assert call, f"{fields} begins before its turn"
        earlier = [name for name in call.step.after if name in with_outputs(model.graph)]
        assert [fields.get(f"Of_{name}") for name in earlier] == [model.steps[name].outputs for name in earlier]
        return call

    def judge_undo(self, model, fields):
        assert model.undo, f"{fields} is undone in a run that is {model.phase}"
        newest = [model.undo.undoes] if model.undo.undoes else model.to_undo[-1]
        found = [each for each in newest if (each.step.name, each.item) == (fields["Step"], fields.get("Item"))]
        assert found, f"{fields} is undone before {newest}"
        model.undo.undoes, model.undo.step = found[0], found[0].step
        assert fields["N"] == found[0].outputs["N"]
        return model.undo

    def compare(self):
        with self.desk.store.read() as tx:
            runs = {run.id: run for run in runs_by_id(tx, self.models)}
        assert {run_id: run.state for run_id, run in runs.items()} == {
            run_id: model.state for run_id, model in self.models.items()
        }
        assert {(each.run_id, each.step) for each in views.waiting_approvals(self.desk.store, 1000)} == {
            (run_id, each.name) for run_id, model in self.models.items() for each in model.waiting("approval")
        }

    # The course of a test

    def step(self):
        events = {self.claim: 8, self.end: 14, self.start: 3, self.resolve: 3, self.answer: 2, self.signal: 2}
        events |= {self.pass_time: 2, self.retry: 1, self.retry_a_call: 1, self.skip: 1.5, self.cancel: 0.5}
        events |= {self.edit: 1, self.kill_the_node: 0.5}
        self.random.choices(list(events), list(events.values()))[0]()
        self.compare()

    def run_out(self):
        """With every question answered and no further failure, each run ends."""
        for _ in range(200):
            if not self.among("running"):
                return
            for event in (self.claim, lambda: self.end(0), self.resolve, lambda: self.answer(0), self.signal):
                event()
                self.compare()
            self.pass_time()
        raise AssertionError(f"{self.among('running')} never end")


def as_shown(value):
    if isinstance(value, dict):
        return {name: as_shown(each) for name, each in value.items()}
    return [as_shown(each) for each in value] if isinstance(value, list) else value and str(value)


@pytest.mark.parametrize("seed", SEEDS)
def test_workflows_do_what_the_model_does_whatever_happens(desk, seed, monkeypatch):
    world = World(desk, seed, monkeypatch)
    for _ in range(EVENTS):
        world.step()
    while not world.seen["WORK"]:
        world.step()
    world.run_out()
    world.claim()
    shown = {run["id"]: run for run in desk.runs()}
    for run_id, model in world.among("succeeded"):
        outputs = {name: model.steps[name].outputs for name in with_outputs(model.graph)}
        assert shown[run_id]["outputs"] == as_shown({name: each for name, each in outputs.items() if each is not None})
    assert [run for run in shown.values() if run["state"] in ("queued", "sending", "running", "unknown")] == []
    assert world.seen["rollback"]
