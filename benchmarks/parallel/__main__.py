"""python -m benchmarks.parallel [PART ...] [--flights FILE]

The file is the request log that `benchmarks.drift.logs` describes. Without it, the part `log` is left out.
"""

import argparse

from benchmarks.harness import real_broker
from benchmarks.parallel import accuracy, cost, live

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", help="any of planted, fast, log, live and cost; all by default")
parser.add_argument("--flights")
options = parser.parse_args()
with real_broker() as broker:
    parts = {
        "planted": lambda: accuracy.planted(broker, rate=1000, seeds=4),
        "fast": lambda: accuracy.planted(broker, rate=50_000, seeds=1),
        "log": lambda: options.flights and accuracy.log(broker, options.flights),
        "live": lambda: live.main(broker),
        "cost": lambda: cost.main(broker),
    }
    for name in options.parts or parts:
        parts[name]()
