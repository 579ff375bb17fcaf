"""Two threads compete for the GIL, while three wait for a lock, a queue and a condition.

The first argument is the switch interval. It prints each thread's id by its role.
"""

import json
import queue
import sys
import threading
import time

sys.setswitchinterval(float(sys.argv[1]))
lock, items, condition = threading.Lock(), queue.Queue(), threading.Condition()
is_over = False


def compute():
    both.wait()
    while time.thread_time() < 0.6:
        pass


def await_condition():
    with condition:
        condition.wait_for(lambda: is_over)


lock.acquire()
both = threading.Barrier(2)
waiters = [threading.Thread(target=each) for each in (lock.acquire, items.get, await_condition)]
workers = [threading.Thread(target=compute) for _ in range(2)]
for thread in waiters + workers:
    thread.start()
for thread in workers:
    thread.join()
with condition:
    is_over = True
    condition.notify()
lock.release()
items.put(None)
roles = {"workers": workers, "waiters": waiters}
print(json.dumps({role: [each.native_id for each in threads] for role, threads in roles.items()}))
