#!/usr/bin/env bash
# Run the Dask and MPI examples across two hosts made of network namespaces. Needs Linux, root, iproute2 and MPICH.
set -euo pipefail
self=$(realpath "$0")
cd "$(dirname "$self")"

# With a host and a command, act as rsh does. A name and a /dev/shm of its own keep MPI from using shared memory.
if [ $# -gt 0 ]; then
    exec ip netns exec "structkit-$1" unshare --uts --ipc \
        sh -ec "hostname $1; mount -t tmpfs none /dev/shm; exec ${*:2}"
fi

first=10.0.0.1 second=10.0.0.2
remove_hosts() {
    for host in $first $second; do
        ip netns pids structkit-$host | xargs -r kill -KILL
        ip netns delete structkit-$host
    done
}
for host in $first $second; do ip netns add structkit-$host; done
trap remove_hosts EXIT
ip -n structkit-$first link add eth0 type veth peer name eth0 netns structkit-$second
for host in $first $second; do
    ip -n structkit-$host address add $host/24 dev eth0
    ip -n structkit-$host link set eth0 up
    ip -n structkit-$host link set lo up
done
# MPI ignores a link that has no carrier yet.
for host in $first $second; do
    until ip -n structkit-$host link show eth0 | grep -q 'state UP'; do sleep 0.1; done
done

sent() { "$self" $second cat /sys/class/net/eth0/statistics/tx_bytes; }

"$self" $first mpiexec -launcher rsh -launcher-exec "$self" -hosts $first,$second -n 2 python -m mpi4py mpi_job.py
by_mpi=$(sent)
echo "MPI: the second host sent $by_mpi bytes"

"$self" $first dask scheduler --host $first --no-dashboard &
for host in $first $second; do
    "$self" $host dask worker $first:8786 --host $host --nthreads 1 --no-nanny --no-dashboard &
done
"$self" $first "python -c 'import distributed; distributed.Client(\"$first:8786\", timeout=120).wait_for_workers(2, 120)'"
"$self" $first python dask_job.py $first:8786
echo "Dask: the second host sent $(($(sent) - by_mpi)) bytes"
