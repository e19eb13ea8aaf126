#!/bin/bash
#SBATCH --job-name=structkit
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --time=00:30:00

# One rank per node, with threads inside it, sends the fewest bytes.
export OMP_NUM_THREADS="$SLURM_CPUS_PER_TASK"
# Binding OpenMP threads would pin structkit's own threads to one core.
unset OMP_PROC_BIND
# Compile once per node, on its own disk.
export NUMBA_CACHE_DIR="${TMPDIR:-/tmp}/numba-$USER"

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" python -m mpi4py mpi_job.py
