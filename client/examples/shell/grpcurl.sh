#!/usr/bin/env bash
# Streams made-up predictions and their labels to fourfold, then reads a report and a threshold.
# Needs grpcurl and jq. The server describes its own messages, so no proto file is needed.
#
#   ./grpcurl.sh [localhost:50051]
set -euo pipefail

server=${1:-localhost:50051}
producer=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')

call() {
  grpcurl -plaintext -max-time 30 -emit-defaults -d @ "$server" "fourfold.v1.MetricsService/$1"
}

ingest() {
  call Ingest <<JSON | jq -r '.ack | if .refused != "" then error(.refused) else .errors[].reason end' >&2
{"batch": {"monitor": "payments-grpcurl", "producer": "$producer", "sequence": 1, "predictions": {
  "ids": ["tx-1", "tx-2", "tx-3", "tx-4", "tx-5", "tx-6", "tx-7", "tx-8"],
  "scores": [0.93, 0.08, 0.35, 0.61, 0.77, 0.42, 0.15, 0.27]}}}
{"batch": {"monitor": "payments-grpcurl", "producer": "$producer", "sequence": 2, "labels": {
  "ids": ["tx-1", "tx-2", "tx-3", "tx-4", "tx-5", "tx-6", "tx-7", "tx-8"],
  "labels": {"values": ["1", "0", "1", "0", "1", "0", "0", "0"]}}}}
JSON
}

ingest
ingest # When in doubt, send again: a batch with a producer and a sequence number counts once.

call GetReport <<<'{"selection": {"monitor": "payments-grpcurl"}}' |
  jq -r '.total | "predictions \(.predictions)",
    (("roc_auc", "recall") as $name | .metrics[$name] | "\($name) \(.value // .undefined)")'

call GetThreshold <<<'{"selection": {"monitor": "payments-grpcurl"}, "costs": {"fp": 1, "fn": 5}}' |
  jq -r '.best | "threshold \(.threshold)", "cost \(.cost)"'
