# For `promtool test rules`. test_prometheus.py puts the rules beside it as alerts.yaml.
# Each test has a monitor that must fire, once for all replicas, and some that must not.
rule_files: [alerts.yaml]
tests:
  - name: gate failing
    interval: 1m
    input_series:
      - {series: 'fourfold_gate{monitor="bad",window="1h",gate="f1>=0.6",verdict="fail",pod="a"}', values: 1x30}
      - {series: 'fourfold_gate{monitor="bad",window="1h",gate="f1>=0.6",verdict="fail",pod="b"}', values: 1x30}
      - {series: 'fourfold_gate{monitor="new",window="1h",gate="f1>=0.6",verdict="fail"}', values: 0x30}
      - {series: 'fourfold_gate{monitor="new",window="1h",gate="f1>=0.6",verdict="too_little_data"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: FourfoldGateFailing}
      - eval_time: 20m
        alertname: FourfoldGateFailing
        exp_alerts:
          - exp_labels: {severity: critical, monitor: bad, window: 1h, gate: f1>=0.6}
            exp_annotations: {summary: bad fails f1>=0.6 over 1h.}

  - name: no traffic
    interval: 1m
    input_series:
      - {series: 'fourfold_last_prediction_timestamp_seconds{monitor="stopped",pod="a"}', values: 0+60x60 3600x60}
      - {series: 'fourfold_last_prediction_timestamp_seconds{monitor="stopped",pod="b"}', values: 0+60x60 3600x60}
      - {series: 'fourfold_last_prediction_timestamp_seconds{monitor="live"}', values: 0+60x120}
      - {series: 'fourfold_last_prediction_timestamp_seconds{monitor="test set"}', values: 0x120}
    alert_rule_test:
      - {eval_time: 85m, alertname: FourfoldNoTraffic}
      - eval_time: 95m
        alertname: FourfoldNoTraffic
        exp_alerts:
          - exp_labels: {severity: warning, monitor: stopped}
            exp_annotations: {summary: stopped has had no prediction for 30 minutes or more.}

  - name: labels stalled
    interval: 1m
    input_series:
      - {series: 'fourfold_waiting_ids{monitor="stalled"}', values: 5x400}
      - {series: 'fourfold_predictions{monitor="stalled",window="all"}', values: 9x400}
      - {series: 'fourfold_last_prediction_timestamp_seconds{monitor="stalled"}', values: 0+60x400}
      - {series: 'fourfold_last_label_timestamp_seconds{monitor="stalled"}', values: 0x400}
      - {series: 'fourfold_waiting_ids{monitor="never"}', values: 5x400}
      - {series: 'fourfold_predictions{monitor="never",window="all"}', values: 9x400}
      - {series: 'fourfold_last_prediction_timestamp_seconds{monitor="never"}', values: 0+60x400}
      - {series: 'fourfold_waiting_ids{monitor="young"}', values: 5x400}
      - {series: 'fourfold_predictions{monitor="young",window="all"}', values: 0x400}
      - {series: 'fourfold_last_prediction_timestamp_seconds{monitor="young"}', values: 0+60x400}
      - {series: 'fourfold_waiting_ids{monitor="well"}', values: 5x400}
      - {series: 'fourfold_predictions{monitor="well",window="all"}', values: 9x400}
      - {series: 'fourfold_last_prediction_timestamp_seconds{monitor="well"}', values: 0+60x400}
      - {series: 'fourfold_last_label_timestamp_seconds{monitor="well"}', values: 0+60x400}
    alert_rule_test:
      - {eval_time: 4h, alertname: FourfoldLabelsStalled}
      - eval_time: 6h10m
        alertname: FourfoldLabelsStalled
        exp_alerts:
          - exp_labels: {severity: warning, monitor: stalled}
            exp_annotations: {summary: stalled has had no label for 5 hours or more.}
          - exp_labels: {severity: warning, monitor: never}
            exp_annotations: {summary: never has had no label for 5 hours or more.}

  - name: drift
    interval: 1m
    input_series:
      - {series: 'fourfold_psi{monitor="moved",window="24h"}', values: 0.4x40}
      - {series: 'fourfold_drift_predictions{monitor="moved",window="24h"}', values: 5000x40}
      - {series: 'fourfold_psi{monitor="moved",window="1h"}', values: 0.9x40}
      - {series: 'fourfold_drift_predictions{monitor="moved",window="1h"}', values: 20x40}
      - {series: 'fourfold_psi{monitor="steady",window="24h"}', values: 0.1x40}
      - {series: 'fourfold_drift_predictions{monitor="steady",window="24h"}', values: 5000x40}
    alert_rule_test:
      - eval_time: 35m
        alertname: FourfoldDrift
        exp_alerts:
          - exp_labels: {severity: warning, monitor: moved, window: 24h}
            exp_annotations:
              summary: "The scores of moved have moved from the reference over 24h: PSI 0.40."

  - name: threshold far from the best
    interval: 1m
    input_series:
      - {series: 'fourfold_current_cost{monitor="far",window="24h"}', values: 1000x70}
      - {series: 'fourfold_best_cost{monitor="far",window="24h"}', values: 700x70}
      - {series: 'fourfold_class_support{monitor="far",window="24h",class="1"}', values: 200x70}
      - {series: 'fourfold_current_cost{monitor="far",window="1h"}', values: 100x70}
      - {series: 'fourfold_best_cost{monitor="far",window="1h"}', values: 10x70}
      - {series: 'fourfold_class_support{monitor="far",window="1h",class="0"}', values: 900x70}
      - {series: 'fourfold_class_support{monitor="far",window="1h",class="1"}', values: 5x70}
      - {series: 'fourfold_current_cost{monitor="gains",window="24h"}', values: -1000+0x70}
      - {series: 'fourfold_best_cost{monitor="gains",window="24h"}', values: -1100+0x70}
      - {series: 'fourfold_class_support{monitor="gains",window="24h",class="1"}', values: 200x70}
    alert_rule_test:
      - eval_time: 65m
        alertname: FourfoldThresholdFarFromBest
        exp_alerts:
          - exp_labels: {severity: info, monitor: far, window: 24h}
            exp_annotations:
              summary: Another threshold would have saved far 300 over 24h, more than a fifth of its cost.

  - name: rows dropped or rejected
    interval: 1m
    input_series:
      - {series: 'fourfold_rows_dropped_total{monitor="m",pod="a"}', values: 7x10 9x30}
      - {series: 'fourfold_rows_dropped_total{monitor="m",pod="new"}', values: _x30 9x10}
      - {series: 'fourfold_rows_rejected_total{monitor="m",pod="a"}', values: 3x30 4x10}
    alert_rule_test:
      - eval_time: 12m
        alertname: FourfoldRowsDropped
        exp_alerts:
          - exp_labels: {severity: warning, monitor: m}
            exp_annotations: {summary: Clients are dropping rows of m.}
      - {eval_time: 35m, alertname: FourfoldRowsDropped}
      - {eval_time: 12m, alertname: FourfoldRowsRejected}
      - eval_time: 35m
        alertname: FourfoldRowsRejected
        exp_alerts:
          - exp_labels: {severity: warning, monitor: m}
            exp_annotations: {summary: Rows of m are being rejected; `fourfold monitor show` says why.}

  - name: blind spots
    interval: 1m
    input_series:
      - {series: 'fourfold_monitor_up{monitor="broken"}', values: 0x30}
      - {series: 'fourfold_monitor_up{monitor="wide"}', values: 1x30}
      - {series: 'fourfold_gauges_cut{monitor="wide"}', values: 1x30}
      - {series: 'fourfold_gauges_cut{monitor="well"}', values: 0x30}
      - {series: 'fourfold_store_up{pod="a"}', values: 0x30}
      - {series: 'fourfold_store_up{pod="b"}', values: 1x10 0x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: FourfoldGaugesMissing
        exp_alerts:
          - exp_labels: {severity: warning, monitor: broken}
            exp_annotations: {summary: "Gauges of broken failed, or are over its series budget."}
          - exp_labels: {severity: warning, monitor: wide}
            exp_annotations: {summary: "Gauges of wide failed, or are over its series budget."}
      - {eval_time: 10m, alertname: FourfoldDown}
      - eval_time: 20m
        alertname: FourfoldDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No fourfold replica is both scraped and able to read its store.}
