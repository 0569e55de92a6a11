// Streams made-up predictions and their labels to fourfold, then reads a report and a threshold.
//
//   npm install && node main.js --server localhost:50051

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs, promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const { server, monitor } = parseArgs({
  options: {
    server: { type: "string", default: "localhost:50051" },
    monitor: { type: "string", default: "payments-node" },
  },
}).values;

const proto = loadSync("fourfold/v1/metrics.proto", {
  includeDirs: [`${import.meta.dirname}/../../../proto`],
  keepCase: true,
  longs: Number,
  defaults: true,
});
const { MetricsService } = grpc.loadPackageDefinition(proto).fourfold.v1;
const client = new MetricsService(server, grpc.credentials.createInsecure());
const deadline = Date.now() + 30_000;
const call = (method, request) => promisify(client[method]).call(client, request, { deadline });

/** Resends the batches that have no ack, until all have one or the deadline passes. */
async function deliver(batches) {
  const unacked = [...batches];
  while (unacked.length) {
    const stream = client.Ingest({ deadline });
    for (const batch of unacked) stream.write({ batch });
    stream.end();
    try {
      for await (const { ack } of stream) {
        if (ack.refused) throw new Error(`batch ${ack.sequence} was refused: ${ack.refused}`);
        for (const { row, reason } of ack.errors) {
          console.error(`batch ${ack.sequence}, row ${row}: ${reason}`);
        }
        unacked.shift();
      }
    } catch (error) {
      if (error.code !== grpc.status.UNAVAILABLE) throw error;
      console.error(`resending ${unacked.length} batches: ${error.details}`);
      await sleep(500);
    }
  }
}

const rows = [
  { predictions: { ids: ["tx-1", "tx-2", "tx-3", "tx-4"], scores: [0.93, 0.08, 0.35, 0.61] } },
  { predictions: { ids: ["tx-5", "tx-6", "tx-7", "tx-8"], scores: [0.77, 0.42, 0.15, 0.27] } },
  {
    labels: {
      ids: ["tx-1", "tx-2", "tx-3", "tx-4", "tx-5", "tx-6", "tx-7", "tx-8"],
      labels: { values: ["1", "0", "1", "0", "1", "0", "0", "0"] },
    },
  },
];
// A batch with a producer and a sequence number counts once, however often it is sent.
const producer = randomUUID();
await deliver(rows.map((content, i) => ({ monitor, producer, sequence: i + 1, ...content })));

const selection = { monitor };
const { total } = await call("GetReport", { selection });
console.log(`predictions ${total.predictions}`);
for (const name of ["roc_auc", "recall"]) {
  const metric = total.metrics[name];
  console.log(`${name} ${metric.value ?? `is undefined: ${metric.undefined}`}`);
}

const { best } = await call("GetThreshold", { selection, costs: { fp: 1, fn: 5 } });
console.log(`threshold ${best.threshold}`);
console.log(`cost ${best.cost}`);
client.close();
