"""Drives one kind of client, and prints the start and the end of each request. real_clients.py runs it.

Usage: client_program.py KIND ADDRESS PORT OPTIONS, where OPTIONS is a JSON object with the kind's keyword arguments.
No client enables TCP keepalive before 60 s or has a timeout, unless `timeout` is given.
"""

import asyncio
import contextlib
import errno
import functools
import itertools
import json
import resource
import socket
import struct
import sys
import time
from typing import Any, AsyncIterator, Awaitable, Callable, Coroutine, Optional

SERIALS = itertools.count()
BACKGROUND_TASKS: set["asyncio.Task[Any]"] = set()
# A connection's backend, and a function that sends its requests.
Session = tuple[str, Callable[[], Awaitable[Any]]]


class RequestError(Exception):
    pass


def print_record(**fields: Any) -> None:
    print(json.dumps({"time": time.monotonic(), **fields}), flush=True)


async def record_request(request: Awaitable[Any], blocked_on: Optional[str] = None) -> bool:
    """Returns whether `request` succeeded. `blocked_on` is the backend of a request that is expected never to end."""
    serial, error_name = next(SERIALS), None
    print_record(event="start", serial=serial, blocked_on=blocked_on)
    try:
        await request
    except RequestError as error:
        error_name = str(error)
    except OSError as error:
        error_name = errno.errorcode[error.errno or errno.ETIMEDOUT]
    print_record(event="end", serial=serial, error=error_name)
    return error_name is None


async def repeat_request(send: Callable[[], Awaitable[Any]], interval: float, burst_size: int = 1) -> None:
    """Starts `burst_size` requests every `interval` seconds, however many are pending."""
    next_start_time = time.monotonic()
    while True:
        for _ in range(burst_size):
            task = asyncio.create_task(record_request(send()))
            BACKGROUND_TASKS.add(task)
            task.add_done_callback(BACKGROUND_TASKS.discard)
        next_start_time += interval
        await asyncio.sleep(next_start_time - time.monotonic())


def create_socket(address: str) -> socket.socket:
    client = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    client.setblocking(False)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return client


async def receive_data(client: socket.socket) -> bytes:
    data = await asyncio.get_running_loop().sock_recv(client, 4096)
    if not data:
        raise RequestError("EOF")
    return data


async def exchange_data(client: socket.socket, request: bytes) -> bytes:
    await asyncio.get_running_loop().sock_sendall(client, request)
    return await receive_data(client)


def format_authority(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


async def run_http(
    address: str, port: int, path: str, interval: float, burst_size: int = 1, timeout: Optional[float] = None
) -> None:
    """Opens one connection for each request."""

    async def send_request() -> None:
        with create_socket(address) as client:
            try:
                await asyncio.wait_for(asyncio.get_running_loop().sock_connect(client, (address, port)), timeout)
            except asyncio.TimeoutError:
                raise RequestError("connect timeout") from None
            response = await asyncio.wait_for(exchange_data(client, f"GET {path} HTTP/1.0\r\n\r\n".encode()), timeout)
        status = response.split()[1].decode()
        if status != "200":
            raise RequestError(f"HTTP {status}")

    print_record(event="ready")
    await repeat_request(send_request, interval, burst_size)


@contextlib.asynccontextmanager
async def open_grpc_channel(address: str, port: int, interval: float) -> AsyncIterator[Session]:
    import grpc  # slow to import, and only this kind needs it

    async def send_request() -> str:
        try:
            return str((await channel.unary_unary("/lab.Backend/GetAddress")(b"")).decode())
        except grpc.RpcError as error:
            raise RequestError(error.code().name) from None

    target = f"{'ipv6' if ':' in address else 'ipv4'}:{format_authority(address, port)}"
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    async with grpc.aio.insecure_channel(target, options) as channel:
        yield await send_request(), lambda: repeat_request(send_request, interval)


@contextlib.asynccontextmanager
async def open_redis_connection(address: str, port: int) -> AsyncIterator[Session]:
    import redis.asyncio  # slow to import, and only this kind needs it

    async def pop_element() -> None:
        try:
            await connection.send_command("BLPOP", "empty-list", 0)
            await connection.read_response()
        except redis.RedisError as error:
            raise RequestError(type(error).__name__) from None

    connection = redis.asyncio.Connection(host=address, port=port, decode_responses=True)
    await connection.send_command("CLIENT", "INFO")
    fields = dict(field.split("=", 1) for field in (await connection.read_response()).split())
    backend = fields["laddr"].rsplit(":", 1)[0].strip("[]")
    yield backend, lambda: record_request(pop_element(), blocked_on=backend)
    await connection.disconnect()


@contextlib.asynccontextmanager
async def open_download(address: str, port: int) -> AsyncIterator[Session]:
    async def wait_for_exit() -> None:
        status = await curl.wait()
        if status:
            raise RequestError(f"curl status {status}")

    curl = await asyncio.create_subprocess_exec(
        *"curl --disable --silent --noproxy * --dump-header - --output /dev/null".split(),
        f"http://{format_authority(address, port)}/download",
        stdout=asyncio.subprocess.PIPE,
    )
    assert curl.stdout
    await curl.stdout.readuntil(b"X-Backend: ")
    backend = (await curl.stdout.readline()).decode().strip()
    yield backend, lambda: record_request(wait_for_exit(), blocked_on=backend)
    if curl.returncode is None:
        curl.kill()
        await curl.wait()


@contextlib.asynccontextmanager
async def open_pooled_connection(address: str, port: int, interval: Optional[float] = None) -> AsyncIterator[Session]:
    """Connects to backend.py, and never reconnects. Without `interval`, the connection stays idle."""

    async def send_requests() -> None:
        if interval is None:
            await record_request(receive_data(client), blocked_on=backend)
            return
        while await record_request(exchange_data(client, b"?\n")):
            await asyncio.sleep(interval)

    with create_socket(address) as client:
        await asyncio.get_running_loop().sock_connect(client, (address, port))
        backend = (await exchange_data(client, b"?\n")).split()[0].decode()
        yield backend, send_requests


async def run_uploads(address: str, port: int, connection_count: int) -> None:
    """Sends without end on each connection, which fills the receive window of a server that does not read."""

    async def upload_data() -> None:
        with create_socket(address) as client:
            await asyncio.get_running_loop().sock_connect(client, (address, port))
            while True:
                await asyncio.get_running_loop().sock_sendall(client, bytes(65536))

    print_record(event="ready")
    await asyncio.gather(*(record_request(upload_data()) for _ in range(connection_count)))


async def run_sessions(open_session: Any, address: str, port: int, backends: list[str], **options: Any) -> None:
    """Connects until each of `backends` has exactly one session, and then runs them all."""
    missing_backends, senders = set(backends), []
    async with contextlib.AsyncExitStack() as retained_sessions:
        while missing_backends:
            async with contextlib.AsyncExitStack() as candidate:
                backend, send_requests = await candidate.enter_async_context(open_session(address, port, **options))
                if backend in missing_backends:
                    missing_backends.remove(backend)
                    senders.append(send_requests)
                    retained_sessions.push_async_exit(candidate.pop_all())
        tasks = asyncio.gather(*(send_requests() for send_requests in senders))
        await asyncio.sleep(0)  # lets each task record its first request
        print_record(event="ready")
        await tasks


KINDS: dict[str, Callable[..., Coroutine[Any, Any, None]]] = {
    "http": run_http,
    "upload": run_uploads,
    "grpc": functools.partial(run_sessions, open_grpc_channel),
    "redis": functools.partial(run_sessions, open_redis_connection),
    "download": functools.partial(run_sessions, open_download),
    "pool": functools.partial(run_sessions, open_pooled_connection),
}

if __name__ == "__main__":
    descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptor_limit, descriptor_limit))
    asyncio.run(KINDS[sys.argv[1]](sys.argv[2], int(sys.argv[3]), **json.loads(sys.argv[4])))
