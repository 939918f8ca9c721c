"""Sends requests on one traffic path, and prints each result as a JSON array. traffic_paths.py runs it.

Usage: path_client.py PROTOCOL HOST PORT OPTIONS, where OPTIONS is a JSON object with the keyword arguments of main().
No request is retried. HTTP requests are POSTs, so that no proxy retries one either.
"""

import http.client
import json
import os
import select
import socket
import sys
import threading
import time
from typing import Any, Callable, NamedTuple, Optional

TIMEOUT = 5


class Result(NamedTuple):
    backend: Optional[str] = None
    connection: Optional[str] = None
    error: Optional[str] = None


Sender = Callable[[], Result]


def parse_answer(text: str, error: Optional[str] = None) -> Result:
    backend, connection = text.split()
    return Result(backend, connection, error)


def create_http_sender(host: str, port: int, keep_alive: bool = True, **_: Any) -> Sender:
    connection = http.client.HTTPConnection(host, port, timeout=TIMEOUT)

    def send_request() -> Result:
        # Like any connection pool, it discards an idle connection that the peer has closed or reset.
        if connection.sock and select.select([connection.sock], [], [], 0)[0]:
            connection.close()
        try:
            connection.request("POST", "/delayed" if keep_alive else "/")
            response = connection.getresponse()
            text = response.read().decode()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            return Result(error=type(error).__name__)
        if not keep_alive:
            connection.close()
        error_name = None if response.status == 200 else f"HTTP {response.status}"
        is_from_backend = text.startswith("10.")
        return parse_answer(text, error_name) if is_from_backend else Result(error=error_name)

    return send_request


def create_grpc_sender(host: str, port: int, dns_ttl: int, **_: Any) -> Sender:
    """The channel has one connection to each address of `host`."""
    # Between calls, gRPC's C core polls its connections only every 5 s by default, and notices about one reset each
    # time. A reset that it has not noticed fails the next call.
    os.environ["GRPC_CLIENT_CHANNEL_BACKUP_POLL_INTERVAL_MS"] = "10"
    import grpc  # slow to import, and only this protocol needs it

    options = {
        "grpc.use_local_subchannel_pool": 1,
        "grpc.enable_http_proxy": 0,
        "grpc.lb_policy_name": "round_robin",
        "grpc.service_config_disable_resolution": 1,
        # gRPC ignores a record's TTL. It resolves again when a connection ends, by default at most every 30 s.
        "grpc.dns_min_time_between_resolutions_ms": dns_ttl * 1000,
    }
    method = grpc.insecure_channel(f"dns:///{host}:{port}", options.items()).unary_unary("/lab.Backend/GetAddress")

    def send_request() -> Result:
        try:
            return parse_answer(method(b"", timeout=TIMEOUT).decode())
        except grpc.RpcError as error:
            is_from_backend = error.code() == grpc.StatusCode.ABORTED
            return parse_answer(error.details(), "ABORTED") if is_from_backend else Result(error=error.code().name)

    return send_request


def create_redis_sender(host: str, port: int, response_delay: float, **_: Any) -> Sender:
    import redis  # slow to import, and only this protocol needs it

    client = redis.Redis(host, port, socket_timeout=TIMEOUT, decode_responses=True)

    def send_request() -> Result:
        pipeline = client.pipeline(transaction=False).blpop("empty-list", response_delay).client_info().get("failing")
        try:
            _, client_info, is_failing = pipeline.execute()
        except redis.RedisError as error:
            return Result(error=type(error).__name__)
        return Result(client_info["laddr"].split(":")[0], client_info["id"], "failing" if is_failing == "1" else None)

    return send_request


def create_dns_sender(host: str, port: int, records: dict[str, list[str]], **_: Any) -> Sender:
    """A request fails unless each name in `records` resolves to exactly its addresses."""

    def send_request() -> Result:
        for name, expected_addresses in records.items():
            try:
                addresses = sorted(socket.gethostbyname_ex(name)[2])
            except OSError as error:
                return Result(error=f"{name}: {error}")
            if addresses != expected_addresses:
                return Result(error=f"{name} has the addresses {addresses}")
        return Result()

    return send_request


SENDER_FACTORIES: dict[str, Callable[..., Sender]] = {
    "http": create_http_sender,
    "grpc": create_grpc_sender,
    "redis": create_redis_sender,
    "dns": create_dns_sender,
}


def run_worker(index: int, send_request: Sender, period: float, first_start_time: float) -> None:
    while True:
        start_time = time.monotonic()
        result = send_request()
        os.write(1, (json.dumps([index, start_time, time.monotonic(), *result]) + "\n").encode())
        if period:
            time.sleep(period - (time.monotonic() - first_start_time) % period)
        elif not result.backend:
            time.sleep(0.01)  # bounds the rate of requests that fail immediately


def main(protocol: str, host: str, port: int, worker_count: int, period: float, **options: Any) -> None:
    """All workers send a request every `period` seconds, at the same time. With 0, they send without a pause."""
    senders = [SENDER_FACTORIES[protocol](host, port, **options) for _ in range(worker_count)]
    first_start_time = time.monotonic()
    for index, sender in enumerate(senders):
        threading.Thread(target=run_worker, args=(index, sender, period, first_start_time)).start()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), **json.loads(sys.argv[4]))
