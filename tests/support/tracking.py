"""Tracked jobs in a few words."""

from tests.support.site import endpoint, orchestration, rest

JOB_ID = "<job_id>jobId</job_id>"
CANCEL = "<cancel><url>/jobs/{job_id}</url><method>DELETE</method></cancel>"
IDEMPOTENT = "<idempotent>true</idempotent>"
LOOKUP = '<lookup settle="PT2S"><url>/jobs?key={submission_key}</url><job_id>jobs[0].id</job_id></lookup>'
RUNNING, DONE = {"state": "RUNNING"}, {"state": "ENDED", "success": True}


def track(path="/jobs/{job_id}", attributes=""):
    conditions = "<succeeded>state == 'ENDED' &amp;&amp; success</succeeded><failed>state == 'ENDED'</failed>"
    return f'{JOB_ID}<track every="PT0.05S" {attributes}><url>{path}</url>{conditions}</track>'


def job(more, *parameters, outside="", settings=""):
    action = rest(*parameters, url="/jobs", more=more, attributes='endpoint="server"')
    return endpoint(settings) + orchestration("JOB", action, outside)


def calls(server, method):
    return [each for each in list(server.received) if each.method == method]


def polls_answer(server, answer):
    server.answer = lambda got: answer if got.method == "GET" else None
