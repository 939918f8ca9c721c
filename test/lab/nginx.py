"""Runs nginx as one foreground process that uses no file outside the namespace's directory."""

import pathlib
import tempfile

from . import wait_until
from .netns import Namespace

TEMPORARY_PATHS = "".join(f"{name}_temp_path .;" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))


def start_nginx(namespace: Namespace, http_block: str) -> pathlib.Path:
    """Returns the directory that relative paths in `http_block` refer to, after nginx listens."""
    directory = pathlib.Path(tempfile.mkdtemp(prefix="nginx-", dir=namespace.directory))
    (directory / "nginx.conf").write_text(
        f"""daemon off; master_process off; user root; pid nginx.pid; worker_rlimit_nofile 16384;
        events {{ worker_connections 16384; }}
        http {{ access_log off; {TEMPORARY_PATHS} {http_block} }}"""
    )
    process = namespace.spawn("nginx", "-p", directory, "-c", "nginx.conf", "-e", "stderr")

    def is_listening() -> bool:
        assert (directory / "nginx.pid").exists(), f"nginx has not started: {process.read_output()}"
        return True

    wait_until(is_listening)
    return directory
