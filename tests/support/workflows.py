"""Workflows in a few words."""

import re
from xml.sax.saxutils import escape, quoteattr

import pytest

from orchestrator.model.fields import from_json, to_json
from orchestrator.model.runs import State
from orchestrator.node.rescue import declare_dead
from tests.support.features import SERVER
from tests.support.site import orchestration, rest

on_sqlite = pytest.mark.parametrize("desk", ["sqlite"], indirect=True)
"""For rules that do not depend on the store, or that the random workflows cover on both stores."""

OUTPUTS = ("N", "Ref", "List")
"""What every orchestration that `worker` declares can give."""


def _element(tag, content, attributes):
    written = (f"{name.rstrip('_')}={quoteattr(str(value))}" for name, value in attributes.items() if value)
    return f"<{tag} {' '.join(written)}>{content}</{tag}>\n"


def step(name, after="", starts=None, fields=None, **more):
    """By default the step `read` starts `READ`."""
    content = "".join(_element("field", escape(text), {"name": each}) for each, text in (fields or {}).items())
    return _element("step", content, {"name": name, "starts": starts or name.upper(), "after": after, **more})


def approval(name, after="", question="", **more):
    return _element("approval", question, {"name": name, "after": after, **more})


def wait(name, after="", **more):
    return _element("wait", "", {"name": name, "after": after, **more})


def output(name, expression):
    return _element("output", escape(expression), {"name": name})


def workflow(*content, name="FLOW", more="", attributes=""):
    return orchestration(name, f"<workflow>{''.join(content)}</workflow>", more, attributes=attributes)


def worker(name, *parts, parameters=(), more='<track enabled="false"/>'):
    outputs = "".join(f'<output name="{each}">{each}</output>' for each in OUTPUTS)
    call = rest(*parameters, url=f"/{name}", attributes='endpoint="server"', more=more + outputs)
    return orchestration(name, call, *parts)


def with_workers(*parts):
    """Adds the endpoint, and a REST call for each orchestration that the parts start and do not declare."""
    text = "".join(parts)
    started = {*re.findall(r'(?:starts|undo)="([^"]+)"', text), *re.findall(r"<then>([^<]+)", text)}
    declared = set(re.findall(r"<Identifier[^>]*>([^<]+)", text))
    return SERVER, *parts, *(worker(name) for name in sorted(started - declared))


def json_request(identifier="FLOW", **fields):
    return to_json({"Identifier": identifier, **fields})


def xml_signal(name, identifier="FLOW", **fields):
    content = "".join(f"<{each}>{value}</{each}>" for each, value in fields.items())
    return f"<Signal><Identifier>{identifier}</Identifier><Name>{name}</Name>{content}</Signal>".encode()


def json_signal(name, identifier="FLOW", **fields):
    return to_json({"Signal": {"Identifier": identifier, "Name": name, **fields}})


class Driver:
    """Keeps track of the attempts that a desk has begun. `READ` is called "read", and with the item 2 "read 2".

    Whatever moves things on returns the attempts that then begin.
    """

    def __init__(self, desk, node="node"):
        self.desk, self.node = desk, node
        self.at_work = {}
        self.claims = {}
        """The latest attempt of each name."""

    def deploy(self, *parts, **options):
        self.desk.deploy(*with_workers(*parts), **options)

    def begin(self, *content, more="", beside=(), **fields):
        """Deploys the workflow `FLOW`, and starts it as run 1."""
        self.deploy(workflow(*content, more=more), *beside)
        return self.start(**fields)

    def start(self, identifier="FLOW", **fields):
        return self.send(json_request(identifier, **fields))

    def send(self, *bodies, **options):
        content_type = "application/json" if bodies[0].startswith(b"{") else "application/xml"
        self.desk.send(*bodies, content_type=content_type, **options)
        return self.tick()

    def tick(self, **length):
        self.desk.move(**length)
        self.desk.fire()
        self.desk.take_in()
        begun = []
        for claim in self.desk.claim(self.node):
            item = from_json(claim.fields_json).get("Item")
            exit_name = claim.step if claim.step in ("before", "after") else None
            name = " ".join(str(each) for each in (claim.identifier.lower(), exit_name, item) if each is not None)
            assert name not in self.at_work, f"{name} is at work twice"
            self.at_work[name] = self.claims[name] = claim
            begun.append(name)
        return sorted(begun)

    def end(self, *names, state=State.SUCCEEDED, reason="by the test", outcome=None, **outputs):
        claims = [self.at_work.pop(name) for name in names]
        self.desk.finish(claims, state, reason, outputs=outputs or None, **outcome or {})
        return self.tick()

    def fail(self, *names, reason="by the test", **outcome):
        return self.end(*names, state=State.FAILED, reason=reason, outcome=outcome)

    def lose_the_node(self):
        self.desk.do(declare_dead, self.node, 0)
        self.node, self.at_work = f"after {self.node}", {}
        self.desk.join(self.node)
        return self.tick()

    def do(self, *command):
        self.desk.cli(*command)
        return self.tick()

    def refused(self, *command):
        return self.desk.cli(*command, exit_code=1).stderr

    def run_through(self):
        """Lets all succeed, and returns what was at work together in each round."""
        rounds = []
        while self.at_work:
            rounds.append(sorted(self.at_work))
            self.end(*self.at_work)
        return rounds

    def fields(self, name):
        return from_json(self.claims[name].fields_json)

    def run_id(self, name):
        return self.claims[name].run_id

    def run(self, run_id=1):
        return self.desk.show(run_id)

    def state(self, run_id=1):
        return self.run(run_id)["state"]

    def reason(self, run_id=1):
        return self.run(run_id)["reason"]

    def steps(self, run_id=1):
        return {each["name"]: each for each in self.run(run_id)["steps"]}

    def states(self, run_id=1):
        return {name: each["state"] for name, each in self.steps(run_id).items()}

    def rejections(self):
        return [each["reason"] for each in self.desk.json("rejected", "list")]
