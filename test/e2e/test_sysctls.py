"""--init-only, on a directory that a private mount namespace has in place of /proc/sys/net/netfilter."""

import pytest

from lab.agent import PROGRAM

INITIAL_VALUES = {"max": 1000, "buckets": 250, "tcp_timeout_established": 1, "tcp_timeout_close_wait": 1, "acct": 0}
REQUIRED_MAX = 200000


@pytest.fixture
def run_init(topology, tmp_path):
    """Returns the finished process, and the sysctls' values after it."""

    def run(values, *wrapper, read_only=None):
        directory = tmp_path / "netfilter"
        directory.mkdir(exist_ok=True)
        paths = {name: directory / f"nf_conntrack_{name}" for name in values}
        for name, path in paths.items():
            path.write_text(f"{values[name]}\n")
        script = f'mount --rbind {directory} /proc/sys/net/netfilter && exec "$@"'
        if read_only:
            script = f"mount --bind -o ro {paths[read_only]} {paths[read_only]} && {script}"
        command = PROGRAM, "run", "--init-only", "--conntrack-max-per-core=1", f"--conntrack-min={REQUIRED_MAX}"
        completed = topology.node.try_run("unshare", "--mount", "sh", "-c", script, "-", *wrapper, *command)
        return completed, {name: int(path.read_text()) for name, path in paths.items()}

    return run


@pytest.mark.parametrize("current_max", [1000, 900000])
def test_the_entry_limit_is_only_raised(run_init, current_max):
    completed, values = run_init({**INITIAL_VALUES, "max": current_max})
    assert (completed.returncode, completed.stderr) == (0, "")
    assert list(values.values()) == [max(current_max, REQUIRED_MAX), REQUIRED_MAX // 4, 86400, 3600, 1]


@pytest.mark.parametrize("name, status", [("max", 0), ("tcp_timeout_established", 1), ("buckets", 0)])
def test_a_read_only_sysctl_is_reported_and_the_others_are_set(run_init, name, status):
    completed, values = run_init(INITIAL_VALUES, read_only=name)
    [line] = completed.stderr.splitlines()
    assert completed.returncode == status and f"nf_conntrack_{name} to" in line and "Read-only file system" in line
    assert values["tcp_timeout_close_wait"] == 3600


def test_missing_sysctls_cause_a_ctnetlink_request_and_then_fail(run_init, tmp_path):
    trace = tmp_path / "trace"
    completed, _ = run_init({}, "strace", "-E", "ASAN_OPTIONS=detect_leaks=0", "-e", "trace=network", "-o", trace)
    assert "IPCTNL_MSG_CT_GET_STATS" in trace.read_text() and "cannot load" not in completed.stderr
    assert completed.returncode == 1 and "nf_conntrack_max to 200000: No such file" in completed.stderr
