"""Forwards packets from one TUN device to another after a delay. Usage: delay.py FROM_FD TO_FD SECONDS"""

import collections
import os
import select
import sys
import time

source, target, delay = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
queue: collections.deque[tuple[float, bytes]] = collections.deque()
print("ready", flush=True)
while True:
    timeout = max(0, queue[0][0] - time.monotonic()) if queue else None
    if select.select([source], [], [], timeout)[0]:
        packet = os.read(source, 65536)
        queue.append((time.monotonic() + delay, packet))
    while queue and queue[0][0] <= time.monotonic():
        os.write(target, queue.popleft()[1])
