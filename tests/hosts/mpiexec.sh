#!/bin/bash
# MPICH's mpiexec, with the ranks dealt in turn to two hosts made of namespaces. It needs root.
# Each host has its own name, address, shared memory and TMPDIR. Other folders are common, as on a cluster.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
case $1 in
--inside)
  shift
  mount -t tmpfs none /run
  ip link set lo up
  ip netns add far
  ip link add wire type veth peer name wire netns far
  ip address add 10.0.0.1/24 dev wire
  ip link set wire up
  ip -n far address add 10.0.0.2/24 dev wire
  ip -n far link set wire up
  ip -n far link set lo up
  mkdir /run/local
  export TMPDIR=/run/local
  exec mpiexec -launcher rsh -launcher-exec "$0" -iface wire -hosts 10.0.0.1,10.0.0.2 "$@"
  ;;
10.0.0.2) # as rsh
  shift
  exec ip netns exec far unshare --uts sh -c "hostname far; mount -t tmpfs none /dev/shm; mount -t tmpfs none /run/local; $*"
  ;;
*) exec unshare --net --mount "$(realpath "$0")" --inside "$@" ;;
esac
