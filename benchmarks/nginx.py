"""A job server that costs almost nothing, and counts its requests."""

import shutil
import subprocess
import sys
import urllib.request
from datetime import datetime
from pathlib import Path
from urllib.parse import unquote

from tests.support.waiting import free_port, is_listening, until

_SOAP_REPLY = (
    '<e:Envelope xmlns:e="http://schemas.xmlsoap.org/soap/envelope/"><e:Body>'
    '<submitJobWithOptionsResponse xmlns="http://xml.spss.com/prms/remote"><executionID>1</executionID>'
    "</submitJobWithOptionsResponse></e:Body></e:Envelope>"
)
_CONFIGURATION = """
load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
  access_log off; keepalive_requests 1000000; client_max_body_size 0; client_body_buffer_size 1m;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  log_format timed "$arg_due $msec";
  server {{
    listen 127.0.0.1:{port} backlog=4096;
    location /timed {{ access_log timed.log timed; return 200; }}
    location /count {{ stub_status; }}
    location /slow/soap {{ default_type text/xml; echo_read_request_body; echo_sleep 0.05; echo '{soap}'; }}
    location /slow {{ default_type application/json; echo_read_request_body; echo_sleep 0.05;
      echo '{{"jobId": "1"}}'; }}
    location /soap {{ default_type text/xml; return 200 '{soap}'; }}
    location / {{ default_type application/json; return 200 '{{"jobId": "1", "state": "RUNNING"}}'; }}
  }}
}}
"""


class Nginx:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._port = free_port()
        self._own_requests = 0
        self.url = f"http://127.0.0.1:{self._port}"

    def __enter__(self) -> "Nginx":
        program = (
            shutil.which("nginx") or shutil.which("/usr/sbin/nginx") or sys.exit("run: apt-get install nginx-light")
        )
        (self._folder / "nginx.conf").write_text(_CONFIGURATION.format(port=self._port, soap=_SOAP_REPLY))
        self._process = subprocess.Popen([program, "-p", self._folder, "-c", "nginx.conf", "-e", "stderr"])
        until(lambda: is_listening(self._port))
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        self._process.wait()

    def timed_arrivals(self) -> list[tuple[float, float]]:
        """When each call to `/timed?due=...` was due, and when it came."""
        lines = (line.split() for line in (self._folder / "timed.log").read_text().splitlines())
        return [(datetime.fromisoformat(unquote(due)).timestamp(), float(arrived)) for due, arrived in lines]

    def jobs_received(self) -> int:
        with urllib.request.urlopen(f"{self.url}/count") as reply:
            requests = int(reply.read().splitlines()[2].split()[2])
        self._own_requests += 1
        return requests - self._own_requests
