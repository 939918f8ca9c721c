"""Network namespaces without an uplink, and the processes in them."""

import contextlib
import ctypes
import itertools
import os
import pathlib
import re
import signal
import socket
import subprocess
from typing import Any, Iterator, Optional, Sequence, Union

from . import RESPONSE_TIMEOUT, WAIT_TIMEOUT, wait_until

CLONE_NEWNET = 0x40000000
LIBC = ctypes.CDLL(None, use_errno=True)
SERIALS = itertools.count(1)

Argument = Union[str, int, pathlib.Path]


def _set_namespace(fd: int) -> None:
    if LIBC.setns(fd, CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")


def _make_link_commands(device: str, addresses: Sequence[str]) -> list[str]:
    return [*(f"address add {address} dev {device}" for address in addresses), f"link set dev {device} up"]


class Process:
    """A background process whose output goes to a file."""

    def __init__(self, arguments: Sequence[Argument], log: pathlib.Path, **options: Any) -> None:
        self.log = log
        with log.open("wb") as output:
            self.popen = subprocess.Popen(
                [str(word) for word in arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **options,
            )
        self.pid = self.popen.pid

    def read_output(self) -> str:
        return self.log.read_text(errors="replace")

    def read_lines(self, offset: int) -> tuple[list[bytes], int]:
        """Returns the complete lines of the output from the byte `offset` on, and the offset after them."""
        with self.log.open("rb") as log:
            log.seek(offset)
            complete_lines, separator, _ = log.read().rpartition(b"\n")
        return complete_lines.splitlines(), offset + len(complete_lines) + len(separator)

    def wait_for_output(self, text: str, timeout: float = 60) -> None:
        def has_output() -> bool:
            was_running, output = self.is_running(), self.read_output()
            if text not in output and not was_running:
                raise RuntimeError(f"the process has exited without printing {text!r}:\n{output[-3000:]}")
            assert text in output, f"no {text!r} in:\n{output[-3000:]}"
            return True

        wait_until(has_output, timeout)

    def is_running(self) -> bool:
        return self.popen.poll() is None

    def send_signal(self, number: int) -> None:
        self.popen.send_signal(number)

    def stop(self) -> int:
        self.send_signal(signal.SIGCONT)
        self.send_signal(signal.SIGTERM)
        try:
            return self.popen.wait(WAIT_TIMEOUT)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self) -> int:
        if self.is_running():
            os.killpg(self.pid, signal.SIGKILL)
        return self.popen.wait()


class Namespace:
    def __init__(self, role: str, directory: pathlib.Path, name: Optional[str] = None) -> None:
        self.name = name or f"zp{os.getpid()}-{next(SERIALS)}-{role}"
        self.directory = directory
        self.processes: list[Process] = []
        subprocess.run(["ip", "netns", "add", self.name], check=True)
        self.fd = os.open(f"/run/netns/{self.name}", os.O_RDONLY)
        self.set_sysctls(
            {
                "ipv6/conf/default/accept_dad": 0,
                "ipv6/conf/all/accept_dad": 0,
                "ipv6/ip_nonlocal_bind": 1,
                "ipv4/icmp_ratemask": 0,
                "ipv6/icmp/ratemask": "\n",
                "ipv4/conf/all/rp_filter": 0,
                "ipv4/conf/default/rp_filter": 0,
            }
        )
        self.run_ip("link set lo up")

    def close(self) -> None:
        for process in self.processes:
            process.kill()
        os.close(self.fd)
        subprocess.run(["ip", "netns", "delete", self.name], check=True)

    @contextlib.contextmanager
    def enter(self) -> Iterator[None]:
        """Moves the calling thread into the namespace. Sockets and processes created in the block stay in it."""
        previous = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        try:
            _set_namespace(self.fd)
            yield
        finally:
            _set_namespace(previous)
            os.close(previous)

    def create_socket(self, *arguments: int) -> socket.socket:
        with self.enter():
            return socket.socket(*arguments)

    def try_run(self, *arguments: Argument, **options: Any) -> "subprocess.CompletedProcess[str]":
        options.setdefault("timeout", RESPONSE_TIMEOUT)
        with self.enter():
            return subprocess.run(
                [str(word) for word in arguments], text=True, capture_output=True, errors="replace", **options
            )

    def run(self, *arguments: Argument, **options: Any) -> str:
        completed = self.try_run(*arguments, **options)
        assert completed.returncode == 0, f"{arguments} exited with {completed.returncode}: {completed.stderr}"
        return completed.stdout

    def spawn(self, *arguments: Argument, **options: Any) -> Process:
        log = self.directory / f"{pathlib.Path(str(arguments[0])).name}-{next(SERIALS)}.log"
        with self.enter():
            process = Process(arguments, log, **options)
        self.processes.append(process)
        return process

    def run_ip(self, *commands: str) -> str:
        return self.run("ip", "-batch", "-", input="\n".join(commands) + "\n")

    def run_nft(self, script: str) -> str:
        return self.run("nft", "-f", "-", input=script)

    def list_ruleset(self) -> str:
        """Without the element of the set `heartbeat`, whose expiry changes all the time."""
        return re.sub(r"\t\telements = { ip6? timeout 5s .*}\n", "", self.run("nft", "list", "ruleset"))

    def set_sysctls(self, values: dict[str, Any]) -> None:
        with self.enter():
            for name, value in values.items():
                pathlib.Path("/proc/sys/net", name).write_text(str(value))

    def add_veth_pair(
        self, name: str, addresses: Sequence[str], peer: "Namespace", peer_name: str, peer_addresses: Sequence[str]
    ) -> None:
        self.run_ip(
            f"link add name {name} type veth peer name {peer_name} netns {peer.name}",
            *_make_link_commands(name, addresses),
        )
        peer_link = peer.run_ip(*_make_link_commands(peer_name, peer_addresses), f"link show dev {peer_name}")
        # The kernel can delay a carrier event by up to a second, and IPv6 is unusable until then.
        wait_until(lambda: "state UP" in peer_link or "state UP" in peer.run_ip(f"link show dev {peer_name}"))
        wait_until(lambda: "state UP" in self.run_ip(f"link show dev {name}"))
