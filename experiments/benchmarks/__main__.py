"""Every benchmark, each in a process of its own. It exits with 1 if any of them does."""

import subprocess
import sys

PARTS = (
    "real_data",
    "compiling",
    "targets",
    "survey",
    "building_blocks",
    "transport",
    "search",
    *(f"fitting {x}" for x in ("em", "units", "count", "crowds", "peers", "scale")),
    "choosing draws",
    "choosing tables",
    *(f"learning {x}" for x in ("pipeline", "diagonal", "singular")),
)

failed = [
    part
    for part in PARTS
    if subprocess.call([sys.executable, "-m", *f"experiments.benchmarks.{part}".split()])
]
sys.exit(f"A value is wrong or a target is missed in: {', '.join(failed)}" if failed else 0)
