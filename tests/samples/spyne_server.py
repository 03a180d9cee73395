"""A spyne service that validates what it gets against the WSDL that it publishes."""

import sys
from wsgiref.simple_server import make_server

from spyne import Application, Array, ComplexModel, Fault, ServiceBase, Unicode, rpc
from spyne.protocol.soap import Soap11
from spyne.server.wsgi import WsgiApplication


class Status(ComplexModel):
    state = Unicode
    seen = Unicode


class Jobs(ServiceBase):
    @rpc(Unicode, Array(Unicode), _returns=Unicode)
    def submit(self, name, tags):
        if name == "refused":
            raise Fault("Server", "no such job")
        return "|".join([name, *tags]).encode().hex()

    @rpc(Unicode, _returns=Status)
    def status(self, id):
        seen = bytes.fromhex(id).decode()
        return Status(state="ERROR" if seen.startswith("doomed") else "DONE", seen=seen)


application = Application([Jobs], "urn:jobs", in_protocol=Soap11(validator="lxml"), out_protocol=Soap11())
make_server("127.0.0.1", int(sys.argv[1]), WsgiApplication(application)).serve_forever()
