#!/bin/sh
# Stands in for ssh inside the lab, for mpirun: lab-rsh.sh HOST COMMAND...
host=$1
shift
PATH=$PATH:/usr/sbin:/sbin
exec ip netns exec "$host" unshare --uts sh -c "hostname $host; $*"
