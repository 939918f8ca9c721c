"""A server that simulates any number of Pods. Usage: backend.py PORT...

It answers each datagram or line with "ADDRESS PORT CLIENT": the destination after translation,
and the source address. An HTTP request gets the same text as its response body.
"""

import resource
import select
import socket
import sys

IP_PKTINFO = 8


def unmap_address(address: str) -> str:
    return address.removeprefix("::ffff:")


def answer_datagram(server: socket.socket) -> None:
    _, ancillary, _, client = server.recvmsg(2048, 256)
    level, kind, packet_info = ancillary[0]
    if level == socket.IPPROTO_IP:
        destination = packet_info[8:12]
        reply_info = bytes(4) + destination + bytes(4)
    else:
        destination = packet_info[:16]
        reply_info = destination + bytes(4)
    text = f"{socket.inet_ntop(server.family, destination)} {server.getsockname()[1]} {client[0]}\n"
    server.sendmsg([text.encode()], [(level, kind, reply_info)], 0, client)


def answer_stream(connection: socket.socket) -> bool:
    """Returns whether the connection stays open."""
    request = connection.recv(65536)
    if not request:
        return False
    local_address = connection.getsockname()
    text = f"{unmap_address(local_address[0])} {local_address[1]} {unmap_address(connection.getpeername()[0])}\n"
    if request.startswith(b"GET "):
        connection.sendall(f"HTTP/1.0 200 OK\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())
        return False
    connection.sendall(text.encode())
    return True


def open_servers(port: int) -> list[socket.socket]:
    stream = socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=4096)
    ipv4_socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    ipv4_socket.setsockopt(socket.IPPROTO_IP, IP_PKTINFO, 1)
    ipv6_socket = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    ipv6_socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
    ipv6_socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
    ipv4_socket.bind(("", port))
    ipv6_socket.bind(("", port))
    return [stream, ipv4_socket, ipv6_socket]


def main() -> None:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    poller = select.epoll()
    sockets: dict[int, socket.socket] = {}

    def register_socket(item: socket.socket) -> None:
        item.setblocking(False)
        sockets[item.fileno()] = item
        poller.register(item, select.EPOLLIN)

    for port in sys.argv[1:]:
        for server in open_servers(int(port)):
            register_socket(server)
    servers = set(sockets)
    print("ready", flush=True)
    while True:
        for fd, _ in poller.poll():
            item, keep_open = sockets[fd], fd in servers
            try:
                if item.type == socket.SOCK_DGRAM:
                    answer_datagram(item)
                elif keep_open:
                    register_socket(item.accept()[0])
                else:
                    keep_open = answer_stream(item)
            except OSError:
                pass
            if not keep_open:
                sockets.pop(fd).close()


if __name__ == "__main__":
    main()
