// What an empty server shows.

import { h } from "../dom.js";

const LOOPBACK = /^(localhost|127\.[\d.]+|\[::1\])$/;

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function curl({ needsToken }) {
  const batch = {
    monitor: "fraud",
    predictions: { scores: [0.93, 0.08], labels: { values: ["1", "0"] } },
  };
  return [
    `curl ${quoted(new URL("fourfold.v1.MetricsService/Send", location).href)}`,
    ...(needsToken ? ['-H "Authorization: Bearer $FOURFOLD_TOKEN"'] : []),
    "-H 'Content-Type: application/json'",
    `-d '${JSON.stringify({ batch })}'`,
  ].join(" \\\n  ");
}

function python({ address, tls, needsToken, isPlaintext }) {
  const options = [
    JSON.stringify(address),
    needsToken && 'token=os.environ["FOURFOLD_TOKEN"]',
    tls && "tls=True",
    isPlaintext && "plaintext_token=True",
  ];
  return `${needsToken ? "import os\n" : ""}import fourfold

with fourfold.Client(${options.filter(Boolean).join(", ")}) as client:
    fraud = client.monitor("fraud")
    fraud.log(score=0.93, id="tx-1")
    fraud.label("tx-1", 1)`;
}

// The command reads FOURFOLD_TOKEN itself, which keeps the token out of the list of processes.
const file = ({ address, tls, isPlaintext }) =>
  [
    `fourfold send fraud predictions.csv --server ${quoted(address)}`,
    tls && "--tls",
    isPlaintext && "--plaintext-token",
  ]
    .filter(Boolean)
    .join(" ");

const example = (title, code) => [h("h3", title), h("pre", { tabindex: 0 }, code)];

export function welcome({ grpc_port, tls }, needsToken) {
  const server = {
    address: `${location.hostname}:${grpc_port}`,
    tls,
    needsToken,
    isPlaintext: needsToken && !tls && !LOOPBACK.test(location.hostname),
  };
  return h(
    "div.welcome",
    h("h2", "Send your first prediction"),
    h("p.note", "The first one creates its monitor, which then appears here."),
    needsToken &&
      example("First, give the examples a token with the write scope", "export FOURFOLD_TOKEN="),
    example("With curl", curl(server)),
    example("From Python", python(server)),
    example("From a file with the columns score and label", file(server)),
    h("p.note", "Behind a proxy or a forwarded port, the gRPC address may differ from this one."),
  );
}
