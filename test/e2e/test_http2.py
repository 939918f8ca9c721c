"""Replies that share one HTTP/2 connection."""

import concurrent.futures
import contextlib
import socket
import ssl

import h2.config
import h2.connection
import h2.events
import pytest

from lab.control_plane import ADDRESS
from lab.objects import make_endpoint, make_endpoint_slice, make_service
from lab.topology import V4
from lab.traffic import probe_backends

FRAME_SIZE = 16000


def send_body(connection, stream_id, body):
    for offset in range(0, len(body), FRAME_SIZE):
        is_last_frame = offset + FRAME_SIZE >= len(body)
        connection.send_data(stream_id, body[offset : offset + FRAME_SIZE], end_stream=is_last_frame)


def serve_http2(api, listener, delayed_resource):
    """Forwards list requests to the real server, and sends no watch events. The list of `delayed_resource` is sent
    last, in two frames that together exceed libcurl's buffer. Returns the size of that list."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*api.server_credentials)
    tls.set_alpn_protocols(["h2"])
    connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False, header_encoding="utf-8"))
    connection.initiate_connection()
    delayed_response, watch_count = None, 0
    delayed_size, ping_sent = None, False
    with tls.wrap_socket(listener.accept()[0], server_side=True) as client, contextlib.suppress(ConnectionResetError):
        while data := client.recv(65536):
            for event in connection.receive_data(data):
                if isinstance(event, h2.events.PingAckReceived):
                    # The client has processed all earlier frames, and now waits only for this list.
                    stream_id, body = delayed_response
                    send_body(connection, stream_id, body)
                    delayed_size = len(body)
                if not isinstance(event, h2.events.RequestReceived):
                    continue
                headers = dict(event.headers)
                connection.send_headers(event.stream_id, [(":status", "200")])
                if "watch=" in headers[":path"]:
                    watch_count += 1
                else:
                    body = api.send_raw_request("GET", headers[":path"], None, {"Accept": headers["accept"]})[1]
                    if f"/{delayed_resource}?" in headers[":path"]:
                        delayed_response = event.stream_id, body
                    else:
                        send_body(connection, event.stream_id, body)
            if delayed_response and watch_count == 4 and not ping_sent:
                connection.ping(bytes(8))
                ping_sent = True
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
            client.sendall(connection.data_to_send())
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)
    return delayed_size


@pytest.mark.parametrize("delayed_resource", ["services", "endpointslices"])
def test_the_end_of_a_list_is_read_on_an_otherwise_idle_connection(topology, api, start_agent, delayed_resource):
    items = make_service("web", [V4.get_cluster_ip()]), make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(1))])
    for item in items:
        item["metadata"]["annotations"] = {"padding": "x" * 20000}
    api.apply(*items)
    with api.namespace.enter():
        listener = socket.create_server((ADDRESS, 0))
    listener.settimeout(30)
    with listener, concurrent.futures.ThreadPoolExecutor(1) as executor:
        server = executor.submit(serve_http2, api, listener, delayed_resource)
        kubeconfig = api.write_kubeconfig(server=f"https://{ADDRESS}:{listener.getsockname()[1]}")
        agent = start_agent(None, "--kubeconfig", kubeconfig, wait=False)
        try:
            agent.wait_until_serving(timeout=10)
        finally:
            agent.stop()
    assert FRAME_SIZE + 1000 < server.result() < 2 * FRAME_SIZE
    assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {V4.get_remote_ip(1)}
