#!/bin/sh
# Stands in for ssh inside the lab, for mpirun: lab-rsh.sh [FLAG...] HOST COMMAND...
# UCX shares memory with every rank in its IPC namespace, so each host gets its own.
while [ "${1#-}" != "$1" ]; do shift; done
host=$1
shift
PATH=$PATH:/usr/sbin:/sbin
exec ip netns exec "$host" unshare --uts --ipc sh -c "hostname $host; $*"
