"""Every speed figure, with the peers in the same run: python -m benchmarks.speed DATA_FOLDER"""

import subprocess
import sys

# A process each, so that none inherits another's threads or memory.
for part, arguments in {
    "learning": sys.argv[1:],
    "monitor": [],
    "decoding": [],
    "files": [],
    "worker": [],
    "latency": [],
    "commands": [],
}.items():
    print(f"\n== {part} ==", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.speed.{part}", *arguments], check=True)
