import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import placements
import pytest
from placements import MPIEXEC

pytestmark = pytest.mark.skipif(MPIEXEC is None or find_spec("mpi4py") is None, reason="needs mpiexec and mpi4py")


def on_two_ranks(*arguments, **environment):
    command = [MPIEXEC, "-n", "2", sys.executable, Path(__file__).with_name("mpi_job.py"), *arguments]
    folders = [str(Path(placements.__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment["PYTHONPATH"] = os.pathsep.join(folders)
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env={**os.environ, **environment})


def test_ranks_on_a_cold_cache_give_the_serial_result(tmp_path):
    result = on_two_ranks("serial", NUMBA_CACHE_DIR=str(tmp_path))
    assert (result.returncode, result.stdout.count("done")) == (0, 2), result.stderr


def test_ranks_share_the_passes_of_an_exact_fit(tmp_path):
    result = on_two_ranks("exact", tmp_path)
    assert (result.returncode, result.stdout.count("done")) == (0, 2), result.stderr


def test_an_error_on_one_rank_ends_all_with_its_message():
    result = on_two_ranks("error")
    assert result.returncode != 0
    for rank in (0, 1):
        assert re.search(rf"caught on {rank}: .*starts at row 193: X has NaN or infinity in row 7", result.stdout)
        assert re.search(rf"caught on {rank}: .*X has 107 rows, but this rank's y has 106", result.stdout)
        assert re.search(rf"caught on {rank}: .*Order them alike", result.stdout)
        assert re.search(rf"caught on {rank}: .*starts at row 193: Y.* row 7", result.stdout)
