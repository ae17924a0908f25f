#!/bin/bash
# Run a command beside a real Slurm of its own, which has two nodes on this host. It needs root.
# The nodes' GPUs are empty files, so Slurm counts them and plm finds none.
set -euo pipefail
if [[ ${1-} != --inside ]]; then
  exec unshare --net "$0" --inside "$@"  # MPI listens on every address, so there is only loopback
fi
shift
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # with 127.0.0.1 alone, getaddrinfo finds nothing

dir=$(mktemp -d)
chmod 755 "$dir"
export SLURM_CONF=$dir/slurm.conf
daemons=()
stop() {
  set +e
  timeout 10 scancel --user=root
  for _ in {1..50}; do [[ $(timeout 2 squeue --noheader) ]] && sleep 0.2 || break; done
  for pid in "${daemons[@]}"; do kill "$pid" && wait "$pid"; done
  rm -rf "$dir"
}
trap stop EXIT

cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$dir/munge,cred_expire=10
StateSaveLocation=$dir
SlurmdSpoolDir=$dir/%n
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MessageTimeout=30
GresTypes=gpu
NodeName=n1 NodeHostname=localhost Port=17001 CPUs=32 RealMemory=64000 Gres=gpu:4
NodeName=n2 NodeHostname=localhost Port=17002 CPUs=32 RealMemory=64000 Gres=gpu:4
PartitionName=all Nodes=ALL Default=YES
END
touch "$dir"/gpu{0..3}
echo "Name=gpu File=$dir/gpu[0-3]" >"$dir/gres.conf"

start() {
  "$@" >>"$dir/daemons.log" 2>&1 &
  daemons=($! "${daemons[@]}")
}
await() {
  for _ in {1..150}; do eval "$1" && return; sleep 0.2; done
  cat "$dir/daemons.log"
  exit 1
}
mungekey --create --keyfile="$dir/key"
start munged --foreground --socket="$dir/munge" --key-file="$dir/key" --pid-file="$dir/munged.pid" --seed-file="$dir/seed"
await '[[ -S $dir/munge ]]'
start slurmctld -D
start slurmd -D -N n1
start slurmd -D -N n2
await '[[ $(sinfo --noheader --format="%D %t") == "2 idle" ]]'
"$@" || { tail -n 40 "$dir/daemons.log"; exit 1; }
