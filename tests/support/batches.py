"""Batches in a few words."""

from orchestrator.model.fields import from_json
from orchestrator.model.runs import State
from tests.support.site import endpoint, orchestration, parameter, rest

WORK = endpoint("<concurrency>1000</concurrency>") + orchestration(
    "WORK",
    rest(
        parameter("job", "JobName", "dynamic"),
        parameter("args", "Arguments", "dynamic", default=""),
        parameter("date", "business_date", "context"),
        parameter("rerun", "rerun_number", "context"),
        url="/jobs",
        attributes='endpoint="server"',
        more='<track enabled="false"/>',
    ),
)


def _attributes(values):
    return " ".join(f'{name}="{value}"' for name, value in values.items())


def job(name, after="", starts="WORK", **more):
    return f'<job name="{name}" starts="{starts}" after="{after}" {_attributes(more)}/>\n'


def cycle(*jobs, name="Nightly", kind="nightly", flow=None, more="", **attributes):
    tag = "process" if kind == "adhoc" else "job_flow"
    content = f'{more}<{tag} name="{flow or name}">\n{"".join(jobs)}</{tag}>'
    return f'<cycle name="{name}" kind="{kind}" {_attributes(attributes)}>{content}</cycle>'


def hourly(*jobs, **options):
    return cycle(*jobs, name="Hourly", kind="hourly", **options)


def adhoc(*jobs, **options):
    return cycle(*jobs, name="Adhoc", kind="adhoc", flow="FIX", **options)


def batch(*parts, name="RSP", **attributes):
    return f'<Batch name="{name}" {_attributes(attributes)}>{"".join(parts)}</Batch>\n'


def statuses(site, name="RSP", *arguments):
    return {each["name"]: each["status"] for each in site.json("batch", "jobs", name, *arguments)}


def overview(site, name="RSP"):
    return site.json("batch", "status", name)[0]


class Floor:
    """Keeps track of the jobs that a desk has begun, by name."""

    def __init__(self, desk):
        self.desk = desk
        self.at_work = {}
        self.others = []

    def step(self, **length):
        """Returns the jobs that then start."""
        started = []
        for claim in self.desk.tick(**length):
            if name := from_json(claim.fields_json).get("JobName"):
                self.at_work[name] = claim
                started.append(name)
            else:
                self.others.append(claim)
        return started

    def end(self, *names, state=State.SUCCEEDED, **more):
        self.desk.finish([self.at_work.pop(name) for name in names], state, **more)
        return self.step()

    def fail(self, *names, **more):
        return self.end(*names, state=State.FAILED, **more)

    def do(self, command, *arguments, name="RSP"):
        self.desk.cli("batch", command, name, *arguments)
        return self.step()

    def refused(self, command, *arguments, name="RSP"):
        return self.desk.cli("batch", command, name, *arguments, exit_code=1).stderr

    def why(self, job_name, name="RSP"):
        return self.desk.json("batch", "why", name, job_name)[0]

    def run_through(self):
        done = []
        while self.at_work:
            done += self.at_work
            self.end(*self.at_work)
        return done
