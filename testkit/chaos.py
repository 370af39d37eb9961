"""Faults to inflict on a group of real workers. Each leaves at least one worker running."""

import random
import signal
import time

from testkit.faulty_worker import COMMIT_STEPS, PROGRAM
from testkit.trial import wait_for
from testkit.workload import FLAGS


class Chaos:
    def __init__(self, trial, scope, seed, broker=None):
        self.trial, self.scope, self.broker, self.random = trial, scope, broker, random.Random(seed)
        self.inflicted = []
        self.worker = self.start()
        # With one model on many workers, a second one is always there, and the model's owner may be either.
        self.peer = self.start() if scope == "parallel" else None

    def start(self, **variables):
        scope = ["--parallel"] if self.scope == "parallel" else ["--model-per", self.scope]
        return self.trial.start(*FLAGS, *scope, program=PROGRAM, **variables)

    def inflict(self, fault, *arguments):
        self.wait_for_progress()
        getattr(self, fault)(*arguments)
        self.inflicted.append(":".join(map(str, [fault, *arguments])))

    def wait_for_progress(self):
        self.worker.wait_for_more("eddyline_records_total", than=self.worker.metric("eddyline_records_total"))

    def kill_at_random(self):
        time.sleep(self.random.random())
        self.worker.kill()
        self.worker = self.start()

    def kill_at(self, step):
        victim = self._replace_with_faulty("KILL", step)
        if step == "mid-handover":
            victim.wait_until_ready().process.terminate()
        wait_for(lambda: not victim.alive, f"the worker to reach {step}")
        assert f"fault: KILL at {step}" in victim.log, victim.log
        self.worker = self.start()

    def freeze_at(self, step):
        """A zombie: frozen until another worker has taken over and moved on, and then woken."""
        zombie = self._replace_with_faulty("STOP", step)
        zombie.wait_for_log("fault: STOP")
        self.worker = self.start()
        self.wait_for_progress()
        zombie.process.send_signal(signal.SIGCONT)
        zombie.wait_for_more("eddyline_rebalances_total", than=1)
        self.worker.stop()
        self.worker = zombie

    def hang_at(self, step):
        """As the Kafka client may when a coordinator dies. The same worker must go on."""
        self.worker = self._replace_with_faulty("HANG", step)
        self.worker.wait_for_log("the Kafka client is stuck")

    def scale_out_and_in(self):
        others = [self.start(), self.start()]
        for worker in others:
            worker.wait_until_ready()
        time.sleep(1 + self.random.random())
        everyone = self.random.sample([self.worker, *others], 3)
        self.worker = everyone.pop()
        for worker in everyone:
            worker.stop()

    def kill_owner(self):
        pair = [self.worker, self.peer]
        (owner,) = wait_for(lambda: [w for w in pair if w.metric("eddyline_models")], "the model's owner")[:1]
        owner.kill()
        self.worker, self.peer = (self.start() if worker is owner else worker for worker in pair)

    def kill_broker(self, seconds):
        self.broker.outage(seconds)

    def _replace_with_faulty(self, signal_name, step):
        self.worker.stop()
        nth = self.random.randint(1, 4) if step in COMMIT_STEPS else 1
        if (
            self.peer
        ):  # only the owner reaches every step, so the faulty worker must be the first in the group
            self.peer.wait_for_log("joining")
            self.peer.stop()
        faulty = self.start(FAULT=f"{signal_name}:{step}:{nth}")
        if self.peer:
            # Once it has a peer it may lose the model, and then it would write no snapshot.
            sign = "fault:" if step == "mid-snapshot" else "reading"
            wait_for(lambda: sign in faulty.log or "fault:" in faulty.log, "the faulty worker to start")
            self.peer = self.start()
        return faulty
