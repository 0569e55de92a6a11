#!/usr/bin/env bash
# Sends made-up predictions and their labels to fourfold, then reads a report and a threshold.
# Needs curl 7.82 or later, and jq.
#
#   ./curl.sh [http://localhost:9464]
set -euo pipefail

server=${1:-http://localhost:9464}
producer=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')

call() {
  curl --silent --show-error --fail-with-body --max-time 30 --json @- \
    "$server/fourfold.v1.MetricsService/$1" | jq 'if .code then error(.message) else . end'
}

send() {
  call Send <<JSON | jq -r '.ack.errors[].reason' >&2
{"batch": {"monitor": "payments-curl", "producer": "$producer", "sequence": $1, $2}}
JSON
}

ids='"ids": ["tx-1", "tx-2", "tx-3", "tx-4", "tx-5", "tx-6", "tx-7", "tx-8"]'
predictions='"predictions": {'$ids', "scores": [0.93, 0.08, 0.35, 0.61, 0.77, 0.42, 0.15, 0.27]}'
labels='"labels": {'$ids', "labels": {"values": ["1", "0", "1", "0", "1", "0", "0", "0"]}}'

send 1 "$predictions"
send 1 "$predictions" # When in doubt, send again: the same sequence number counts once.
send 2 "$labels"

call GetReport <<<'{"selection": {"monitor": "payments-curl"}}' |
  jq -r '.total | "predictions \(.predictions)",
    (("roc_auc", "recall") as $name | .metrics[$name] | "\($name) \(.value // .undefined)")'

call GetThreshold <<<'{"selection": {"monitor": "payments-curl"}, "costs": {"fp": 1, "fn": 5}}' |
  jq -r '.best | "threshold \(.threshold)", "cost \(.cost)"'
