"""The jobs as asv sees them."""

from .job import SCALES, find_jobs
from .timing import FIRST_FIT, require_full_speed_blas

_JOBS = {job.name: job for _, job in find_jobs()}


class _Guarded:
    timeout = 240

    def setup_cache(self):
        require_full_speed_blas()


class Jobs(_Guarded):
    params, param_names = [list(_JOBS), list(SCALES)], ["job", "scale"]

    def setup(self, name, scale):
        self.case = _JOBS[name].make(scale * _JOBS[name].rows)
        # This compiles or loads the Numba kernels, which `ColdStart` times apart.
        self.answer = self.case.ours()

    def time_job(self, name, scale):
        self.case.ours()

    def peakmem_job(self, name, scale):
        self.case.ours()

    def track_loss(self, name, scale):
        return float(self.case.loss(self.answer))


class ColdStart(_Guarded):
    def timeraw_import_and_first_fit(self):
        return FIRST_FIT
