"""Leads to one port on loopback: at once or, given an authorization, as a proxy that answers CONNECT."""

import select
import socket
import socketserver
import threading
from contextlib import suppress


class Tunnel(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port, authorization=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port, self.authorization = port, authorization
        self.connections = []
        self.url = f"http://127.0.0.1:{self.server_address[1]}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.connections.append(self.request)
        if self.server.authorization and self.server.authorization.encode() not in self.request.recv(65536):
            self.request.sendall(b"HTTP/1.1 407 Who?\r\nContent-Length: 0\r\n\r\n")
            return
        with socket.create_connection(("127.0.0.1", self.server.port)) as onward, suppress(OSError):
            if self.server.authorization:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while data := (source := select.select([self.request, onward], [], [])[0][0]).recv(65536):
                (onward if source is self.request else self.request).sendall(data)
