"""Proxies in front of the API server, which inject faults that a real server cannot produce on demand."""

import http.server
import ipaddress
import select
import socket
import ssl
import threading
import urllib.parse
from typing import Any, Callable, NamedTuple, Optional

from .control_plane import ADDRESS, ControlPlane

SOCKS_DOMAIN_NAME = 3


def wrap_listener(control_plane: ControlPlane, listener: socket.socket) -> ssl.SSLSocket:
    """Serves TLS with the API server's certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*control_plane.server_credentials)
    return context.wrap_socket(listener, server_side=True, do_handshake_on_connect=False)


class Relay:
    """Forwards TCP to the API server. With `as_proxy`, after an HTTP CONNECT or a SOCKS5 handshake."""

    def __init__(
        self, control_plane: ControlPlane, as_proxy: bool = False, port: int = 0, use_tls: bool = False
    ) -> None:
        self.control_plane, self.as_proxy = control_plane, as_proxy
        self.targets: list[str] = []  # the HOST:PORT that each client of the proxy requested
        with control_plane.namespace.enter():
            self.listener = socket.create_server((ADDRESS, port))
        if use_tls:
            self.listener = wrap_listener(control_plane, self.listener)
        self.port = self.listener.getsockname()[1]
        self.connections = 0
        self.frozen_connection_count = 0
        self.closed = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def freeze_connections(self) -> None:
        """Discards all further data on the existing connections, without closing them."""
        self.frozen_connection_count = self.connections

    def __enter__(self) -> "Relay":
        return self

    def __exit__(self, *_: Any) -> None:
        self.closed.set()

    def _accept(self) -> None:
        with self.listener:
            while not self.closed.is_set():
                if select.select([self.listener], [], [], 0.1)[0]:
                    client = self.listener.accept()[0]
                    threading.Thread(
                        target=self._forward_connection, args=(client, self.connections), daemon=True
                    ).start()
                    self.connections += 1

    def _answer_handshake(self, client: socket.socket) -> None:
        request = client.recv(4096)
        if request.startswith(b"CONNECT "):
            self.targets.append(request.split()[1].decode())
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        elif request.startswith(b"\5"):
            client.sendall(b"\5\0")
            request = client.recv(4096)
            host = request[5:-2].decode() if request[3] == SOCKS_DOMAIN_NAME else ipaddress.ip_address(request[4:-2])
            self.targets.append(f"{host}:{int.from_bytes(request[-2:], 'big')}")
            client.sendall(b"\5\0\0\1" + bytes(6))

    def _forward_connection(self, client: socket.socket, serial: int) -> None:
        with client, self.control_plane.namespace.create_socket() as server:
            try:
                if self.as_proxy:
                    self._answer_handshake(client)
                server.connect((ADDRESS, 6443))
                while not self.closed.is_set():
                    for source in select.select([client, server], [], [], 0.1)[0]:
                        data = source.recv(65536)
                        if not data:
                            return
                        if serial >= self.frozen_connection_count:
                            destination = server if source is client else client
                            destination.sendall(data)
            except OSError:
                pass


class ApiRequest(NamedTuple):
    plural: str
    path: str
    query: dict[str, str]
    accept: str
    token: str


class Response(NamedTuple):
    status: int = 200
    body: bytes = b""
    headers: Optional[dict[str, str]] = None


class Interceptor:
    """An HTTPS server that forwards requests to the API server, unless `intercept` answers them."""

    def __init__(self, control_plane: ControlPlane) -> None:
        self.control_plane = control_plane
        self.requests: list[ApiRequest] = []
        self.intercept: Callable[[ApiRequest], Optional[Response]] = lambda request: None
        self.epoch = 0
        interceptor = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                try:
                    interceptor._handle_request(self)
                except OSError:
                    pass

            def log_message(self, *_: Any) -> None:
                pass

        with control_plane.namespace.enter():
            self.server = http.server.ThreadingHTTPServer((ADDRESS, 0), Handler, bind_and_activate=False)
        # Not server_bind(), which would look the address up in DNS.
        self.server.socket.bind((ADDRESS, 0))
        self.server.socket.listen(64)
        self.server.socket = wrap_listener(control_plane, self.server.socket)
        self.url = f"https://{ADDRESS}:{self.server.socket.getsockname()[1]}"
        threading.Thread(target=self.server.serve_forever, args=(0.05,), daemon=True).start()

    def get_flags(self) -> list[Any]:
        return ["--kubeconfig", self.control_plane.write_kubeconfig(server=self.url)]

    def get_list_queries(self, plural: str) -> list[dict[str, str]]:
        return [request.query for request in self.requests if request.plural == plural and "watch" not in request.query]

    def get_watch_queries(self, plural: str) -> list[dict[str, str]]:
        return [request.query for request in self.requests if request.plural == plural and "watch" in request.query]

    def end_watches(self) -> None:
        self.epoch += 1

    def forward_request(self, request: ApiRequest, **changes: Optional[str]) -> Response:
        """Returns the API server's response. `changes` replaces query parameters, and None removes one."""
        query = {key: value for key, value in dict([*request.query.items(), *changes.items()]).items() if value}
        return Response(
            *self.control_plane.send_raw_request(
                "GET",
                f"{request.path}?{urllib.parse.urlencode(query)}",
                None,
                {"Accept": request.accept, "Authorization": request.token},
            )
        )

    def __enter__(self) -> "Interceptor":
        return self

    def __exit__(self, *_: Any) -> None:
        self.end_watches()
        self.server.shutdown()
        self.server.server_close()

    def _handle_request(self, handler: http.server.BaseHTTPRequestHandler) -> None:
        url = urllib.parse.urlsplit(handler.path)
        request = ApiRequest(
            url.path.split("/")[-1],
            url.path,
            dict(urllib.parse.parse_qsl(url.query)),
            handler.headers["Accept"],
            handler.headers["Authorization"],
        )
        epoch = self.epoch
        self.requests.append(request)
        response = self.intercept(request)
        if not response and "watch" in request.query:
            self._stream_watch(handler, request, epoch)
            return
        response = response or self.forward_request(request)
        handler.send_response(response.status)
        for key, value in {"Content-Length": str(len(response.body)), **(response.headers or {})}.items():
            handler.send_header(key, value)
        handler.end_headers()
        handler.wfile.write(response.body)

    def _stream_watch(self, handler: http.server.BaseHTTPRequestHandler, request: ApiRequest, epoch: int) -> None:
        with self.control_plane.tls.wrap_socket(
            self.control_plane.namespace.create_socket(), server_hostname=ADDRESS
        ) as server:
            server.connect((ADDRESS, 6443))
            server.sendall(
                f"GET {handler.path} HTTP/1.0\r\nAccept: {request.accept}\r\n"
                f"Authorization: {request.token}\r\n\r\n".encode()
            )
            server.settimeout(0.05)
            while epoch == self.epoch:
                try:
                    data = server.recv(65536)
                except TimeoutError:
                    continue
                if not data:
                    break
                handler.wfile.write(data)
        handler.connection.unwrap()
