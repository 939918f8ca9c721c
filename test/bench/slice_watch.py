"""Follows the EndpointSlices of a control plane in a thread."""

import http.client
import json
import threading
import time
from typing import NamedTuple

from lab import wait_until
from lab.control_plane import ADDRESS, ControlPlane
from lab.objects import Object
from lab.zonal_cluster import SLICES_PATH, is_marked


class EndpointCounts(NamedTuple):
    ready: int
    marked: int


class SliceWatch:
    """Sees the writes after its creation, until the API server stops."""

    def __init__(self, control_plane: ControlPlane) -> None:
        self.write_count = 0
        # For each slice: its Service, its counts, and when they last changed.
        self._slices: dict[str, tuple[str, EndpointCounts, float]] = {}
        self._control_plane = control_plane
        self._version = control_plane.call_api("GET", f"{SLICES_PATH}&limit=1")["metadata"]["resourceVersion"]
        self._thread = threading.Thread(target=self._read_events, daemon=True)
        self._thread.start()

    def _open_watch(self) -> http.client.HTTPResponse:
        connection = http.client.HTTPSConnection(ADDRESS, 6443, context=self._control_plane.tls)
        with self._control_plane.namespace.enter():
            connection.connect()
        path = f"{SLICES_PATH}&watch=true&timeoutSeconds=86400&resourceVersion={self._version}"
        connection.request("GET", path, headers={"Authorization": "Bearer admin-token"})
        return connection.getresponse()

    def _read_events(self) -> None:
        """Resumes when the API server ends the watch, as it does if the reader falls behind."""
        try:
            while self._control_plane.api_server.is_running():
                for line in self._open_watch():
                    item = json.loads(line)["object"]
                    self._version = item["metadata"]["resourceVersion"]
                    self._record_slice(item)
        except (OSError, http.client.HTTPException):
            pass  # wait_for_counts() reports the end of the watch

    def _record_slice(self, item: Object) -> None:
        metadata, endpoints = item["metadata"], item["endpoints"] or ()
        counts = EndpointCounts(
            ready=sum(1 for endpoint in endpoints if endpoint["conditions"]["ready"]),
            marked=sum(1 for endpoint in endpoints if is_marked(endpoint)),
        )
        self.write_count += 1
        previous = self._slices.get(metadata["name"])
        if not previous or previous[1] != counts:
            self._slices[metadata["name"]] = metadata["labels"]["kubernetes.io/service-name"], counts, time.monotonic()

    def wait_for_counts(self, service_names: set[str], expected: EndpointCounts, timeout: float) -> float:
        """Waits until the one slice of each of `service_names` has `expected`. Returns when the last one changed."""

        def get_last_change_time() -> float:
            if not self._thread.is_alive():
                raise RuntimeError("the watch of EndpointSlices has ended")
            slices = list(self._slices.values())
            times = [timestamp for name, counts, timestamp in slices if name in service_names and counts == expected]
            assert len(times) == len(service_names), f"{len(times)} of {len(service_names)} slices have {expected}"
            return max(times)

        return wait_until(get_last_change_time, timeout, interval=0.2)
