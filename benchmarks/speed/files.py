"""`eddyline replay` beside `Monitor.update` on the same rows, and the command's start-up times."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
from pyarrow import csv, parquet
from threadpoolctl import threadpool_limits

from benchmarks.speed.messages import rows
from eddyline import Monitor
from testkit.trial import EDDYLINE

ROWS = 10_000_000


def run(*arguments, cores=1, **variables):
    """Seconds, and the peak megabytes, which Linux keeps in /proc until the end."""
    report_peak = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
    confine = f"import os; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}])"
    program = f"{report_peak}; {confine}; import runpy; runpy.run_module('{EDDYLINE[-1]}')"
    command, began = [sys.executable, "-c", program, *map(str, arguments)], time.monotonic()
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True)
    return time.monotonic() - began, int(done.stdout.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def replay(path, cores):
    """The best of two, start-up included."""
    runs, out = [], path.with_name("assignments")
    for _ in range(2):
        runs.append(run("replay", path, "--assignments", out, cores=cores))
        out.unlink()
    return min(runs)


def monitor_seconds(X):
    monitor, began = Monitor(), time.monotonic()
    for start in range(0, len(X), 1000):
        monitor.update(X[start : start + 1000])
    return time.monotonic() - began


def write(X, stem):
    table = pa.table({f"feature_{j}": X[:, j] for j in range(X.shape[1])})
    csv.write_csv(table, f"{stem}.csv")
    parquet.write_table(table, f"{stem}.parquet")


def main():
    X = rows(ROWS, 16)
    with threadpool_limits(1):
        alone = min(monitor_seconds(X) for _ in range(2))
    print(f"Monitor.update on {ROWS:,} rows of 16: {ROWS / alone:,.0f} rows/s")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for count in (ROWS, ROWS // 10, 3000):
            write(X[:count], folder / str(count))
        for form in ("csv", "parquet"):
            for cores in (1, 2):
                seconds, peak = replay(folder / f"{ROWS}.{form}", cores)
                print(f"  {form} on {cores} core(s): {ROWS / seconds:,.0f} rows/s, {alone / seconds:.0%}")
            print(f"  peak {peak:.0f} MB; {replay(folder / f'{ROWS // 10}.{form}', 2)[1]:.0f} MB on a tenth")
        cache = {"NUMBA_CACHE_DIR": str(folder / "cache")}
        cold, warm = (run("replay", folder / "3000.csv", **cache)[0] for _ in range(2))
        print(f"Start-up (replay of 3,000 rows): {cold:.1f} s cold, {warm:.1f} s warm")
        print(f"--help: {run('--help')[0]:.2f} s")


if __name__ == "__main__":
    main()
