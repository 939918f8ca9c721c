"""A program that serves /findings for every simulated Node. SIGUSR1 makes all of them report an unreachable node."""

import asyncio
import ipaddress
import json
import signal

from .simulated_cluster import NODE_RANGE, get_node_name

HEALTH_PORT = 10256
UNREACHABLE_NODE = get_node_name(0)


async def serve_agents() -> None:
    findings = {"versions": ["simulated"]}

    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        request = await reader.readuntil(b"\r\n\r\n")
        status = "200 OK" if request.startswith(b"GET /findings ") else "404 Not Found"
        index = int(ipaddress.ip_address(writer.get_extra_info("sockname")[0])) - int(NODE_RANGE[1])
        body = json.dumps({"node": get_node_name(index), "secondsSinceSync": 1, "findings": findings})
        writer.write(f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        writer.close()

    failure = {"unreachableNodes": [UNREACHABLE_NODE]}
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, findings.update, failure)
    server = await asyncio.start_server(handle_connection, "0.0.0.0", HEALTH_PORT, backlog=512)
    print("ready", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve_agents())
