"""The gRPC server of zonal_servers.py. Usage: zonal_grpc_server.py ADDRESS PORT DELAY_SECONDS FAILURE_FILE"""

import concurrent.futures
import os
import sys
import time
from typing import Any

import grpc


def main() -> None:
    address, port, delay, failure_path = sys.argv[1:]

    def handle_request(request: bytes, context: Any) -> bytes:
        time.sleep(float(delay))
        text = f"{address} {context.peer()}"
        if os.path.exists(failure_path):
            context.abort(grpc.StatusCode.ABORTED, text)
        return text.encode()

    methods = {"GetAddress": grpc.unary_unary_rpc_method_handler(handle_request)}
    handler = grpc.method_handlers_generic_handler("lab.Backend", methods)
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(64), [handler])
    server.add_insecure_port(f"{address}:{port}")
    server.start()
    print("ready", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
