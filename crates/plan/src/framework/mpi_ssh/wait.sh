#!/bin/sh
# Arguments: the launcher's host name, whether it must resolve, how many workers are enough or nothing, and ports to
# try beside the one that ssh is set up for.
self=$1 needs_self=$2 enough=$3 ports=$4
trap 'exit 143' TERM
command -v ssh >/dev/null || exit 0
# OpenSSH's default key exchange takes several times as much CPU. A server that lacks this one says so, which is an answer.
exchange=$(ssh -Q kex 2>/dev/null | grep -m 1 '^curve25519-sha256')

# Gives 0 if a server answers, 1 if none does, and 2 if the name does not resolve. Any other trouble is for mpirun to report.
probe() {
  for port in "" $ports; do
    case $(ssh ${port:+-p "$port"} ${exchange:+-o "KexAlgorithms=$exchange"} -n -o BatchMode=yes -o ConnectTimeout=3 -o ConnectionAttempts=1 \
      -o PreferredAuthentications=none -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null "$1" true 2>&1) in
      *"ould not resolve"*) return 2 ;;
      *"onnection refused"* | *"timed out"* | *"o route to host"* | *unreachable* | *exchange_identification*) ;;
      *) return 0 ;;
    esac
  done
  return 1
}

reached=" " rounds=0 named_since=
while :; do
  total=0 answering=0 named=0 missing=
  while IFS=': ' read -r host _; do
    [ "${host%%.*}" = "${self%%.*}" ] && continue
    total=$((total + 1))
    case $reached in
      *" ${host%%.*} "*) result=0 ;;
      *)
        # A job that needs every worker gains nothing from looking past one that has no name yet.
        [ -z "$enough" ] && [ $named -lt $((total - 1)) ] && continue
        probe "$host"
        result=$?
        [ $result = 0 ] && reached="$reached${host%%.*} "
        ;;
    esac
    [ $result != 2 ] && named=$((named + 1))
    if [ $result = 0 ]; then answering=$((answering + 1)); else missing=${missing:-$host}; fi
  done </etc/mpi/hostfile
  needed=${enough:-$total}
  [ "$needed" -gt $total ] && needed=$total
  if [ $answering -ge "$needed" ]; then
    missing=$self
    [ "$needs_self" = false ] || probe "$self" || [ $? = 1 ] && exit 0
  fi
  if [ $named -ge "$needed" ]; then
    now=$(date +%s)
    if [ $((now - ${named_since:=$now})) -ge 300 ]; then
      echo "starting although $missing has not answered for 300 s; if its SSH port is unusual, list it among the Worker's ports"
      exit 0
    fi
  fi
  [ $((rounds % 15)) = 0 ] && echo "waiting for $missing: $answering of $total workers answer"
  rounds=$((rounds + 1))
  sleep 1
done
