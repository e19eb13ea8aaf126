"""Fit on MPI ranks: ``mpiexec -n 2 python -m mpi4py mpi_job.py``."""

import numpy as np
from mpi4py import MPI

from structkit import StructuredPredictor
from structkit.parallel import MPIRows
from structkit.regressors import NystromRidge
from structkit.spaces import Multilabel

comm = MPI.COMM_WORLD
# Each rank makes, or reads, only its own rows.
X_local = np.random.default_rng(comm.rank).normal(size=(50_000, 8))
Y_local = np.sin(X_local[:, :4] + X_local[:, 4:]) > 0

X = MPIRows(X_local, comm)
model = StructuredPredictor(Multilabel("hamming"), NystromRidge(n_centers=500, random_state=0)).fit(X, Y_local)
loss = -model.score(X, Y_local)  # collective, like fit; every rank holds the whole model
if comm.rank == 0:
    print(f"Training Hamming loss on {len(X):,} rows: {loss:.4f}")
