// What an empty server shows.

import { h } from "../dom.js";

const PYTHON = `import fourfold

with fourfold.Client("localhost:50051") as client:
    fraud = client.monitor("fraud")
    fraud.log(score=0.93, id="tx-1")
    fraud.label("tx-1", 1)`;

const FILE = "fourfold send fraud predictions.csv";

function curl(needsToken) {
  const batch = {
    monitor: "fraud",
    predictions: { scores: [0.93, 0.08], labels: { values: ["1", "0"] } },
  };
  return [
    `curl '${new URL("fourfold.v1.MetricsService/Send", location).href.replaceAll("'", "%27")}'`,
    ...(needsToken ? ['-H "Authorization: Bearer $FOURFOLD_TOKEN"'] : []),
    "-H 'Content-Type: application/json'",
    `-d '${JSON.stringify({ batch })}'`,
  ].join(" \\\n  ");
}

const example = (title, code) => [h("h3", title), h("pre", { tabindex: 0 }, code)];

export const welcome = (needsToken) =>
  h(
    "div.welcome",
    h("h2", "Send your first prediction"),
    h("p.note", "The first one creates its monitor, which then appears here."),
    example("With curl", curl(needsToken)),
    example("From Python, given this server's gRPC address", PYTHON),
    example("From a file with the columns score and label", FILE),
  );
