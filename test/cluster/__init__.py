"""A kubeadm cluster whose nodes run in namespaces. scripts/test-cluster is the entry point."""

import hashlib
import string
from typing import NamedTuple

from lab import ROOT

SOURCE_DIRECTORY = ROOT / "test/cluster"
BUILD_DIRECTORY = ROOT / "build-cluster"
RUN_DIRECTORY = BUILD_DIRECTORY / "run"
KUBECONFIG = RUN_DIRECTORY / "kubeconfig"

# Names the namespaces and cgroups of this checkout, so that a later process can find and delete them.
RESOURCE_PREFIX = "zpcluster-" + hashlib.sha256(bytes(ROOT)).hexdigest()[:8]

# The default limit of every wait, in seconds. It allows for a machine that is busy with other work.
TIMEOUT = 180


class DualStack(NamedTuple):
    ipv4: str
    ipv6: str


POD_CIDRS = DualStack("10.244.0.0/16", "fd00:10:244::/56")
SERVICE_CIDRS = DualStack("10.96.0.0/16", "fd00:10:96::/112")
SWITCH_ADDRESSES = DualStack("192.0.2.1", "2001:db8::1")


def render_template(name: str, /, **values: object) -> str:
    """Returns test/cluster/manifests/`name` with its ${variables} replaced by `values`."""
    return string.Template((SOURCE_DIRECTORY / "manifests" / name).read_text()).substitute(values)
