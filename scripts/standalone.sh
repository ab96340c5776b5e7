#!/usr/bin/env bash
# A Spark standalone master and two workers on this machine's loopback address, until interrupted.
#
#   scripts/standalone.sh [PORT [FOLDER]]
#
# It prints the master's URL once both workers have joined. Logs and work files go in FOLDER.
# PYTHON is an interpreter that has PySpark: by default .venv's, or else the python3 on the PATH.
# WORKER_CORES and WORKER_MEMORY size each worker.
set -euo pipefail

port=${1:-7077}
folder=${2:-$(mktemp -d)}
python=${PYTHON:-$(command -v "$(dirname "$0")/../.venv/bin/python" || echo python3)}
SPARK_HOME=$("$python" -c 'import os, pyspark; print(os.path.dirname(pyspark.__file__))')
export SPARK_HOME SPARK_LOCAL_IP=127.0.0.1 SPARK_DAEMON_MEMORY=256m
export SPARK_DAEMON_JAVA_OPTS="-Dspark.master.rest.enabled=false -XX:TieredStopAtLevel=1"
url=spark://127.0.0.1:$port

mkdir -p "$folder"
trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
trap 'exit 0' INT TERM

start() {
  local name=$1 class=$2
  shift 2
  "$SPARK_HOME/bin/spark-class" "org.apache.spark.deploy.$class" --host 127.0.0.1 --webui-port 0 \
    "$@" >"$folder/$name.log" 2>&1 &
}

wait_for() {
  local count=$1 text=$2
  for _ in $(seq 240); do
    [ "$(grep -c "$text" "$folder/master.log")" -ge "$count" ] && return
    sleep 0.5
  done
  echo "The cluster did not start. Its logs are in $folder." >&2
  exit 1
}

: >"$folder/master.log"
start master master.Master --port "$port"
wait_for 1 "Starting Spark master at $url"
for worker in 1 2; do
  start "worker$worker" worker.Worker --cores "${WORKER_CORES:-1}" --memory "${WORKER_MEMORY:-2g}" \
    --work-dir "$folder/work$worker" "$url"
done
wait_for 2 "Registering worker"
echo "$url"
wait
