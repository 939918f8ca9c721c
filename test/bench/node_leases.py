"""The kubelets' side of the node-lifecycle controller."""

import threading
from typing import Any

from lab import objects
from lab.control_plane import ControlPlane


class LeaseRenewer:
    """During the `with` block, renews the Lease of each node in `names` every ten seconds, as its kubelet would."""

    def __init__(self, control_plane: ControlPlane, names: list[str]) -> None:
        self.control_plane, self.names = control_plane, names
        self.stopped = threading.Event()
        self.thread = threading.Thread(target=self._renew_leases)

    def __enter__(self) -> "LeaseRenewer":
        self.thread.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self.stop()

    def _renew_leases(self) -> None:
        while True:
            for name in self.names:
                self.control_plane.apply(
                    {
                        "apiVersion": "coordination.k8s.io/v1",
                        "kind": "Lease",
                        "metadata": {"name": name, "namespace": "kube-node-lease"},
                        "spec": {"holderIdentity": name, "renewTime": objects.make_timestamp()},
                    }
                )
            if self.stopped.wait(10):
                return

    def stop(self) -> None:
        self.stopped.set()
        self.thread.join()


def is_node_ready(control_plane: ControlPlane, name: str) -> bool:
    conditions = control_plane.call_api("GET", f"/api/v1/nodes/{name}")["status"]["conditions"]
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)
