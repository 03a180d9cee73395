"""What a SOAP job with validation and WS-Security costs, as a multiple of a REST job with the same values.

Each argument is `WSDL:OPERATION`. Every field of the operation is filled from the Request, optional ones too.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from statistics import median
from xml.sax.saxutils import escape

import psutil

from benchmarks.nginx import Nginx
from orchestrator.bundled import SCHEMAS
from tests.support.samples import Filler, loaded
from tests.support.site import Site, endpoint, orchestration, parameter, request, rest
from tests.support.waiting import until


def configurations(wsdl_path: str, operation: str) -> tuple[dict[str, str], bytes, int]:
    wsdl, client = loaded(wsdl_path)
    key = next(key for key in wsdl.offered if key[2] == operation)
    theirs = client.wsdl.services[key[0]].ports[key[1]].binding.get(operation).input
    filler = Filler(wsdl, key, client)
    filler.message(wsdl.operation(key).described.input.body, theirs.body)
    fields = {f"F{n}": text for n, (name, text) in enumerate(filler.parameters) if text and "@xsi:" not in name}
    parameters = [
        parameter(name, f"F{n}", "dynamic") if f"F{n}" in fields else parameter(name, text)
        for n, (name, text) in enumerate(filler.parameters)
    ]
    soap = (
        f'<webservice endpoint="server"><url>/soap</url><wsdl>{wsdl_path}</wsdl><service>{key[0]}</service>'
        f"<operation>{operation}</operation><parameters>{''.join(parameters)}</parameters>"
        "<job_id>//executionID</job_id></webservice>"
    )
    limit, auth = (
        "<concurrency>256</concurrency>",
        '<auth type="wsse" user="u" secret="s" password_form="digest" timestamp="true"/>',
    )
    in_rest = rest(*parameters, url="/jobs", more="<job_id>jobId</job_id>", attributes='endpoint="server"')
    both = {
        "rest": endpoint(limit) + orchestration("JOB", in_rest),
        "soap": '<Secret name="s" env="PASSWORD"/>' + endpoint(limit, auth) + orchestration("JOB", soap),
    }
    return both, request(**{name: escape(text) for name, text in fields.items()}), len(parameters)


def cpu_per_job(configuration: str, body: bytes, count: int, nginx: Nginx) -> float:
    """The daemon's own processor time, from intake to the recorded outcome, after a warm-up."""
    with tempfile.TemporaryDirectory() as folder:
        site = Site(folder, nginx.url)
        try:
            site.write(configuration)
            daemon = psutil.Process(site.spawn(environment={"PASSWORD": "a password of some length"}).pid)
            used = []
            for portion in (300, count):
                goal = nginx.jobs_received() + portion
                site.send(*[body] * portion)
                until(lambda goal=goal: nginx.jobs_received() >= goal, seconds=300, pause=0.05)
                time.sleep(0.2)
                used.append(sum(daemon.cpu_times()[:2]))
            assert site.json("runs", "--limit", 1)[0]["state"] == "succeeded", site.log
        finally:
            site.close()
    return (used[1] - used[0]) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operations", nargs="*", default=[f"{SCHEMAS / 'spss.wsdl'}:submitJobWithOptions"])
    parser.add_argument("--messages", type=int, default=4000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| WSDL | Operation | Values | REST, µs | SOAP, µs | Ratio |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, Nginx(Path(folder)) as nginx:
        for path, _, operation in (each.rpartition(":") for each in options.operations):
            both, body, values = configurations(os.path.abspath(path), operation)
            rounds = [
                [cpu_per_job(each, body, options.messages, nginx) for each in both.values()]
                for _ in range(options.rounds)
            ]
            by_rest, by_soap = (median(each) * 1e6 for each in zip(*rounds, strict=True))
            costs = f"{by_rest:.0f} | {by_soap:.0f} | {by_soap / by_rest:.2f}"
            print(
                f"| {Path(path).name} | {operation} | {values} | {costs} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
