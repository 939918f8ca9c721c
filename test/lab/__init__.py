"""Network namespaces, a real control plane and real packets, for the tests, demo and benchmarks."""

import pathlib
import time
from typing import Callable, TypeVar

ROOT = pathlib.Path(__file__).resolve().parents[2]

# In seconds. It is below the product's timers of 30 s, so that none of them masks a missed update.
WAIT_TIMEOUT = 20
# In seconds, for one request to a process that must answer. It is the longest timeout of a wait that polls one.
RESPONSE_TIMEOUT = 120

T = TypeVar("T")


def wait_until(condition: Callable[[], T], timeout: float = WAIT_TIMEOUT, interval: float = 0.02) -> T:
    """Calls `condition` every `interval` seconds, and returns its first true result.

    An AssertionError counts as a false result until `timeout` seconds have passed, and is then raised.
    """
    deadline = time.monotonic() + timeout
    while True:
        has_timed_out = time.monotonic() > deadline
        try:
            result = condition()
            if result:
                return result
        except AssertionError:
            if has_timed_out:
                raise
        if has_timed_out:
            raise AssertionError(f"the condition is still false after {timeout} s")
        time.sleep(interval)


def wait_until_equal(get_value: Callable[[], T], expected: T, timeout: float, interval: float) -> None:
    def check_value() -> bool:
        value = get_value()
        assert value == expected, f"expected {expected!r}, got {value!r}"
        return True

    wait_until(check_value, timeout, interval)
