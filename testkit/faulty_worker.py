"""The real worker, made to die or freeze at a chosen step, or with one of its safeguards taken out.

FAULT=SIGNAL:STEP:N sends the process SIGNAL the Nth time that it reaches STEP. With HANG, that
call never returns instead.
FAIL_EVERY=N makes the broker fence the producer just before every Nth commit.
SMALL_TRANSACTIONS spreads every snapshot over several transactions, as a slow link does.
SMALL_BUDGET makes --parallel sample at the rates that a test can reach.
SABOTAGE names a safeguard to take out, to show that the checker notices.
"""

import os
import signal
import sys
import threading
from itertools import count

from eddyline_worker.cli import main
from eddyline_worker.kafka.client.admin import Admin
from eddyline_worker.kafka.client.clients import Clients
from eddyline_worker.kafka.group.membership import Membership
from eddyline_worker.kafka.parallel import sampler
from eddyline_worker.kafka.recovery.positions import Positions
from eddyline_worker.kafka.runner import Runner
from eddyline_worker.kafka.transactions import Transactions
from eddyline_worker.kafka.unsent import Unsent
from eddyline_worker.state.journal import Replayer

PROGRAM = [sys.executable, __file__]
COMMIT_STEPS = [
    "before-begin",
    "mid-outputs",
    "mid-snapshot",
    "before-offsets",
    "after-offsets",
    "after-commit",
]
STEPS = [*COMMIT_STEPS, "mid-restore", "mid-handover"]


def plant(signal_name, fatal_step, nth):
    visits = count(1)

    def reach(step, producer=None):
        if step == fatal_step and next(visits) == int(nth):
            if producer is not None:
                producer.flush(5)  # so that the broker really holds the half-done work
            print(f"fault: {signal_name} at {step}", file=sys.stderr, flush=True)
            if signal_name == "HANG":
                threading.Event().wait()
            os.kill(os.getpid(), signal.Signals[f"SIG{signal_name}"])

    class Producer:
        def __init__(self, real):
            self._real = real

        def __getattr__(self, name):
            return getattr(self._real, name)

        def begin_transaction(self):
            reach("before-begin")
            self._real.begin_transaction()
            self._first = True

        def produce(self, topic, value, key, *more, **options):
            self._real.produce(topic, value, key, *more, **options)
            if self._first:
                self._first = False
                reach("mid-outputs", self._real)
            if topic.endswith(".snapshots") and b"/model/" in key:
                reach("mid-snapshot", self._real)

        def send_offsets_to_transaction(self, *arguments):
            reach("before-offsets", self._real)
            self._real.send_offsets_to_transaction(*arguments)
            reach("after-offsets", self._real)

        def commit_transaction(self, *arguments):
            self._real.commit_transaction(*arguments)
            reach("after-commit")

    Transactions.require_fencing = lambda *_: None  # its transaction would count as a visit
    make_producer, feed, hand_over = Clients.producer, Replayer.feed, Runner._hand_over
    Clients.producer = lambda *arguments, **options: Producer(make_producer(*arguments, **options))
    Replayer.feed = lambda *arguments: (reach("mid-restore"), feed(*arguments))
    Runner._hand_over = lambda self, places: (places and reach("mid-handover"), hand_over(self, places))


def fence_commits(every):
    commits, send = count(1), Transactions._send

    def send_then_fence(self, producer, outboxes, *more):
        error = send(self, producer, outboxes, *more)
        if outboxes and next(commits) % every == 0:
            self._clients.producer(transactional_id=self._id).init_transactions(30)
        return error

    Transactions._send = send_then_fence


def sabotage(safeguard):
    # This second line of defence would stop the worker before the output went wrong.
    Positions.for_stored_shard = lambda _, head: head.offsets
    if safeguard == "fence":
        outsider = b"CGMDv2:" + b"\xff" * 4 + os.environ["EDDYLINE_GROUP"].encode() + b"\0\0\1"
        Membership.fence = lambda _: outsider
    elif safeguard == "true-end":
        Admin.ends = Admin.stable_ends
    elif safeguard == "journal":
        Replayer.add = lambda *_: None
    else:
        raise ValueError(safeguard)


if __name__ == "__main__":
    if fault := os.environ.get("FAULT"):
        plant(*fault.split(":"))
    if every := os.environ.get("FAIL_EVERY"):
        fence_commits(int(every))
    if os.environ.get("SMALL_TRANSACTIONS"):
        instalment = Unsent.next_instalment
        Unsent.next_instalment = lambda self, room: instalment(self, 20_000)
    if os.environ.get("SMALL_BUDGET"):
        sampler.ROWS_PER_SECOND, sampler.BURST_SECONDS = 600, 5
    if safeguard := os.environ.get("SABOTAGE"):
        sabotage(safeguard)
    sys.exit(main())
