"""Records the nftables transactions of a namespace."""

import itertools

from . import wait_until
from .netns import Namespace

MARKER_TABLE = "inet monitor-marker"


class RulesetMonitor:
    """Runs `nft monitor`. Every transaction that is committed after the constructor returns is recorded."""

    def __init__(self, namespace: Namespace) -> None:
        self.namespace = namespace
        self.process = namespace.spawn("stdbuf", "-oL", "nft", "monitor")
        self.serials = itertools.count()
        wait_until(self._is_subscribed)

    def _is_subscribed(self) -> bool:
        self._commit_marker()
        return bool(self.process.read_output())

    def _commit_marker(self) -> str:
        """Commits a transaction without a lasting effect, and returns the last event that it causes."""
        table = f"{MARKER_TABLE}-{next(self.serials)}"
        self.namespace.run_nft(f"add table {table}; delete table {table}")
        return f"delete table {table}\n"

    def list_transactions(self) -> list[list[str]]:
        """Returns the event lines of each transaction that was committed before this call."""
        marker = self._commit_marker()
        wait_until(lambda: marker in self.process.read_output())
        transactions: list[list[str]] = []
        events: list[str] = []
        for line in self.process.read_output().partition(marker)[0].splitlines():
            if line.startswith("# new generation"):
                if events:
                    transactions.append(events)
                events = []
            elif MARKER_TABLE not in line:
                events.append(line)
        return transactions
