import re
import signal
import subprocess
import sys

from lab import ROOT


def start_demo(*flags):
    return subprocess.Popen(
        [sys.executable, "-u", "-m", "demo", *flags], cwd=ROOT / "test", text=True, stdout=subprocess.PIPE
    )


def assert_no_namespaces_remain(process):
    assert f"zp{process.pid}-" not in subprocess.check_output(["ip", "netns"], text=True)


def parse_pool_lines(output, heading):
    """Returns the requests to zone b, the failed requests and the reconnects in each line under `heading`."""
    (part,) = [part for part in output.split("\n\n") if heading in part]
    return [tuple(map(int, row)) for row in re.findall(r" b +(\d+) .* failed (\d+) reconnected +(\d+)", part)]


def assert_pool_leaves_and_returns(output):
    ((initial_count, _, _),) = parse_pool_lines(output, "keep-alive connections")
    assert initial_count > 0 and parse_pool_lines(output, "without --drain") == [(initial_count, 0, 0)]
    drain_lines = parse_pool_lines(output, "With --drain-idle")
    assert drain_lines[-1][0] == 0 and not any(failure_count for _, failure_count, _ in drain_lines)
    assert sum(reconnect_count for _, _, reconnect_count in drain_lines) == initial_count
    # Within 10 points of a third of 60 connections.
    assert 14 <= parse_pool_lines(output, "With --rebalance")[-1][0] <= 26


def test_the_demo_shows_a_zone_leave_and_return():
    process = start_demo()
    output = process.communicate(timeout=90)[0]
    before, during, after = output.split("\n\n")[:3]
    assert process.returncode == 0
    for part, shifted in (before, False), (during, True), (after, False):
        rows = re.findall(r" b +(\d+) .* failed (\d+)", part)
        assert rows and all((count == "0") == shifted and failed == "0" for count, failed in rows)
    (canary,) = [part for part in output.split("\n\n") if "With --max-share 10" in part]
    # 24 of 240 requests are expected, and 80 without the shift.
    assert 5 <= sum(map(int, re.findall(r" b +(\d+) ", canary))) <= 50
    assert_pool_leaves_and_returns(output)
    assert "zone c is unreachable" in output
    # The power cut may catch one request that has already connected. A rebalance may reset busy connections.
    other_parts = "".join(part for part in output.split("\n\n") if "With --rebalance" not in part)
    assert sum(map(int, re.findall(r"failed (\d+)", other_parts))) <= 1
    assert_no_namespaces_remain(process)


def test_the_demo_cleans_up_after_ctrl_c():
    process = start_demo("--keep")
    while "failed" not in process.stdout.readline():
        assert process.poll() is None
    process.send_signal(signal.SIGINT)
    assert "Cleaned up" in process.communicate(timeout=30)[0]
    assert_no_namespaces_remain(process)
