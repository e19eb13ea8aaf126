"""Run both sides of every job once, at the usual size: ``python -m asv_benchmarks.smoke [pattern]``.

It shows that they work and reports no time, so any BLAS will do.
"""

import argparse
import math
import subprocess
import sys

from .benchmarks.job import find_jobs
from .benchmarks.suite import ColdStart, Jobs

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for 'module: name'")
    jobs = find_jobs(parser.parse_args().pattern)
    for _, job in jobs:
        suite = Jobs()
        suite.setup(job.name, 1)
        losses = [suite.track_loss(job.name, 1), *(suite.case.loss(peer()) for peer in suite.case.peers().values())]
        if len(losses) < 2 or not all(map(math.isfinite, losses)):
            sys.exit(f"{job.name} needs a peer, and a finite loss on each side. The losses are {losses}.")
    subprocess.run([sys.executable, "-c", ColdStart().timeraw_import_and_first_fit()], check=True)
    print(f"{len(jobs)} jobs ran.")
