# A pod applies what has changed here as it starts. Replace this example with your own monitors.
name: fraud
classes: [legitimate, fraud]
positive: fraud
threshold: 0.5
costs: {fp: 1, fn: 50}
label_delay: 1d
gauges:
  windows: [24h, 7d, all]
  segments: [country]
gates:
  - {metric: "recall[fraud]", at_least: 0.7}
