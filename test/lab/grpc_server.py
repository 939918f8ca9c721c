"""A gRPC server on each address, which answers with that address. Usage: grpc_server.py PORT ADDRESS..."""

import concurrent.futures
import sys
from typing import Any

import grpc


def start_server(address: str, port: str, executor: concurrent.futures.Executor) -> Any:
    methods = {"GetAddress": grpc.unary_unary_rpc_method_handler(lambda request, context: address.encode())}
    server = grpc.server(executor, [grpc.method_handlers_generic_handler("lab.Backend", methods)])
    server.add_insecure_port(f"[{address}]:{port}" if ":" in address else f"{address}:{port}")
    server.start()
    return server


def main() -> None:
    executor = concurrent.futures.ThreadPoolExecutor(2)
    servers = [start_server(address, sys.argv[1], executor) for address in sys.argv[2:]]
    print("ready", flush=True)
    servers[0].wait_for_termination()


if __name__ == "__main__":
    main()
