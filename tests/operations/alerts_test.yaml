# For `promtool test rules`. test_prometheus.py runs each test as it stands, and again in two
# namespaces beside a healthy third. Rhythms that take weeks are simulated there.
# Each test has a monitor that must fire, once for all replicas, and some that must not.
# Values like '0x30' need their quotes, or YAML reads them as hexadecimal.
tests:
  - name: gate failing
    interval: 1m
    input_series:
      - {series: 'fourfold_gate_breached{monitor="bad",window="1h",gate="f1>=0.6",pod="a"}', values: 1x30}
      - {series: 'fourfold_gate_breached{monitor="bad",window="1h",gate="f1>=0.6",pod="b"}', values: 1x30}
      - {series: 'fourfold_gate{monitor="near",window="1h",gate="f1>=0.6",verdict="fail"}', values: 1x30}
      - {series: 'fourfold_gate_breached{monitor="near",window="1h",gate="f1>=0.6"}', values: '0x30'}
    alert_rule_test:
      - {eval_time: 10m, alertname: FourfoldGateFailing}
      - eval_time: 20m
        alertname: FourfoldGateFailing
        exp_alerts:
          - exp_labels: {severity: critical, monitor: bad, window: 1h, gate: f1>=0.6}
            exp_annotations: {summary: bad fails f1>=0.6 over 1h.}

  - name: gate failing in a segment
    interval: 1m
    input_series:
      - {series: 'fourfold_segment_gate_breached{monitor="bad",window="1h",gate="f1>=0.6",segment_key="country",segment="BR",pod="a"}', values: 1x30}
      - {series: 'fourfold_segment_gate_breached{monitor="bad",window="1h",gate="f1>=0.6",segment_key="country",segment="BR",pod="b"}', values: 1x30}
      - {series: 'fourfold_segment_gate{monitor="near",window="1h",gate="f1>=0.6",segment_key="country",segment="DE",verdict="fail"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: FourfoldSegmentGateFailing}
      - eval_time: 20m
        alertname: FourfoldSegmentGateFailing
        exp_alerts:
          - exp_labels: {severity: critical, monitor: bad, window: 1h, gate: f1>=0.6, segment_key: country, segment: BR}
            exp_annotations: {summary: bad fails f1>=0.6 for country "BR" over 1h.}

  - name: outcomes hidden
    interval: 1m
    input_series:
      - {series: 'fourfold_outcomes_hidden{monitor="blocking",window="24h",pod="a"}', values: 1x90}
      - {series: 'fourfold_outcomes_hidden{monitor="blocking",window="all",pod="b"}', values: 1x90}
      - {series: 'fourfold_outcomes_hidden{monitor="brief",window="1h"}', values: 1x20}
    alert_rule_test:
      - eval_time: 70m
        alertname: FourfoldOutcomesHidden
        exp_alerts:
          - exp_labels: {severity: warning, monitor: blocking}
            exp_annotations: {summary: "The labels of blocking cannot support most of its metrics, so their gates cannot fail. Its report says why."}

  - name: steady traffic stops
    interval: 1m
    input_series:
      - {series: 'fourfold_last_prediction_timestamp_seconds{monitor="stopped",pod="a"}', values: 0+60x540 32400x60}
      - {series: 'fourfold_last_prediction_timestamp_seconds{monitor="stopped",pod="b"}', values: 0+60x540 32400x60}
      - {series: 'fourfold_last_prediction_timestamp_seconds{monitor="live",pod="a"}', values: 0+60x530}
      - {series: 'fourfold_last_prediction_timestamp_seconds{monitor="live",pod="new"}', values: _x530 31800+60x70}
      - {series: 'fourfold_last_prediction_timestamp_seconds{monitor="test set"}', values: 0+60x60 3600x540}
    alert_rule_test:
      - {eval_time: 9h30m, alertname: FourfoldNoTraffic}
      - eval_time: 9h38m
        alertname: FourfoldNoTraffic
        exp_alerts:
          - exp_labels: {severity: warning, monitor: stopped}
            exp_annotations: {summary: stopped has had no prediction for longer than is usual for it.}

  - name: labels stalled
    interval: 30m
    input_series:
      - {series: 'fourfold_waiting_ids{monitor="stalled"}', values: 5x70}
      - {series: 'fourfold_predictions{monitor="stalled",window="all"}', values: 9x70}
      - {series: 'fourfold_last_prediction_timestamp_seconds{monitor="stalled"}', values: 0+1800x70}
      - {series: 'fourfold_last_label_timestamp_seconds{monitor="stalled"}', values: 0+1800x20 36000x50}
      - {series: 'fourfold_waiting_ids{monitor="never"}', values: 5x70}
      - {series: 'fourfold_predictions{monitor="never",window="all"}', values: 9x70}
      - {series: 'fourfold_last_prediction_timestamp_seconds{monitor="never"}', values: 0+1800x70}
      - {series: 'fourfold_waiting_ids{monitor="young"}', values: 5x70}
      - {series: 'fourfold_predictions{monitor="young",window="all"}', values: '0x70'}
      - {series: 'fourfold_last_prediction_timestamp_seconds{monitor="young"}', values: 0+1800x70}
      - {series: 'fourfold_waiting_ids{monitor="no ids"}', values: '0x70'}
      - {series: 'fourfold_predictions{monitor="no ids",window="all"}', values: 9x70}
      - {series: 'fourfold_last_prediction_timestamp_seconds{monitor="no ids"}', values: 0+1800x70}
      - {series: 'fourfold_waiting_ids{monitor="idle"}', values: 5x70}
      - {series: 'fourfold_predictions{monitor="idle",window="all"}', values: 9x70}
      - {series: 'fourfold_last_prediction_timestamp_seconds{monitor="idle"}', values: 0+1800x20 36000x50}
      - {series: 'fourfold_last_label_timestamp_seconds{monitor="idle"}', values: 0+1800x20 36000x50}
    alert_rule_test:
      - {eval_time: 16h, alertname: FourfoldLabelsStalled}
      - &stalled
        eval_time: 17h
        alertname: FourfoldLabelsStalled
        exp_alerts:
          - exp_labels: {severity: warning, monitor: stalled}
            exp_annotations: {summary: "stalled has predictions that wait, and its labels are overdue."}
      - {<<: *stalled, eval_time: 29h}
      - eval_time: 31h
        alertname: FourfoldLabelsStalled
        exp_alerts:
          - exp_labels: {severity: warning, monitor: stalled}
            exp_annotations: {summary: "stalled has predictions that wait, and its labels are overdue."}
          - exp_labels: {severity: warning, monitor: never}
            exp_annotations: {summary: "never has predictions that wait, and its labels are overdue."}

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

  - name: rows dropped in an outage of hours, and reported before a new pod's first scrape
    interval: 5m
    input_series:
      - {series: 'fourfold_rows_dropped_total{monitor="m",pod="a"}', values: 7x11}
      - {series: 'fourfold_rows_dropped_total{monitor="m",pod="new"}', values: _x72 500007x10}
      - {series: 'fourfold_rows_dropped_total{monitor="unharmed",pod="a"}', values: 7x11}
      - {series: 'fourfold_rows_dropped_total{monitor="unharmed",pod="new"}', values: _x72 7x10}
    alert_rule_test:
      - {eval_time: 50m, alertname: FourfoldRowsDropped}
      - &dropped
        eval_time: 6h
        alertname: FourfoldRowsDropped
        exp_alerts:
          - exp_labels: {severity: warning, monitor: m}
            exp_annotations: {summary: Clients have dropped rows of m.}
      - {<<: *dropped, eval_time: 6h10m}
      - {eval_time: 6h20m, alertname: FourfoldRowsDropped}

  - name: rows dropped before a rolling restart, and by a monitor that is then made again
    interval: 1m
    input_series:
      - {series: 'fourfold_rows_dropped_total{monitor="m",pod="a"}', values: 0x10 9x30}
      - {series: 'fourfold_rows_dropped_total{monitor="m",pod="new"}', values: _x30 9x29 0x9 2x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: FourfoldRowsDropped}
      - {<<: *dropped, eval_time: 11m}
      - {eval_time: 31m, alertname: FourfoldRowsDropped}
      - {eval_time: 50m, alertname: FourfoldRowsDropped}
      - {eval_time: 65m, alertname: FourfoldRowsDropped}
      - {<<: *dropped, eval_time: 71m}

  - name: rows rejected before a new monitor's first scrape, and after an outage
    interval: 5m
    input_series:
      - {series: 'fourfold_rows_rejected_total{monitor="m",pod="a"}', values: _x6 3x6}
      - {series: 'fourfold_rows_rejected_total{monitor="m",pod="new"}', values: _x48 4x6}
      - {series: 'fourfold_rows_rejected_total{monitor="clean",pod="a"}', values: _x6 0x6}
      - {series: 'fourfold_rows_rejected_total{monitor="old",pod="a"}', values: 3x12}
      - {series: 'fourfold_rows_rejected_total{monitor="old",pod="new"}', values: _x48 3x6}
    alert_rule_test:
      - &rejected
        eval_time: 30m
        alertname: FourfoldRowsRejected
        exp_alerts:
          - exp_labels: {severity: warning, monitor: m}
            exp_annotations: {summary: Rows of m are being rejected; `fourfold monitor show` says why.}
      - {eval_time: 50m, alertname: FourfoldRowsRejected}
      - {<<: *rejected, eval_time: 4h}

  - name: rows overflow, and then no longer do
    interval: 5m
    input_series:
      - {series: 'fourfold_rows_overflowed_total{monitor="m",pod="a"}', values: 0x5 3x12}
      - {series: 'fourfold_rows_overflowed_total{monitor="roomy",pod="a"}', values: 0x18}
    alert_rule_test:
      - {eval_time: 25m, alertname: FourfoldSegmentsOverflowing}
      - eval_time: 35m
        alertname: FourfoldSegmentsOverflowing
        exp_alerts:
          - exp_labels: {severity: warning, monitor: m}
            exp_annotations: {summary: Rows of m are losing their segments to `max_segments`.}
      - {eval_time: 60m, alertname: FourfoldSegmentsOverflowing}

  - name: an entry of the file of monitors cannot be applied
    interval: 1m
    input_series:
      - {series: 'fourfold_monitor_unapplied{monitor="m",pod="a"}', values: 1x10 stale}
    alert_rule_test:
      - eval_time: 6m
        alertname: FourfoldSettingsNotApplied
        exp_alerts:
          - exp_labels: {severity: warning, monitor: m}
            exp_annotations: {summary: "The file's settings for m were not applied; the log says why."}
      - {eval_time: 12m, alertname: FourfoldSettingsNotApplied}

  - name: a monitor cannot be counted
    interval: 1m
    input_series:
      - {series: 'fourfold_monitor_failing{monitor="damaged",pod="a"}', values: 1x10}
      - {series: 'fourfold_monitor_failing{monitor="damaged",pod="b"}', values: _x4 1x6}
      - {series: 'fourfold_monitor_failing{monitor="briefly",pod="a"}', values: 1x2 stale}
    alert_rule_test:
      - eval_time: 6m
        alertname: FourfoldMonitorFailing
        exp_alerts:
          - exp_labels: {severity: critical, monitor: damaged}
            exp_annotations: {summary: "Batches of damaged cannot be counted; the server's log says why."}

  - name: gauges missing
    interval: 1m
    input_series:
      - {series: 'fourfold_monitor_up{monitor="broken"}', values: '0x30'}
      - {series: 'fourfold_monitor_up{monitor="slow"}', values: 1x30}
      - {series: 'fourfold_gauges_age_seconds{monitor="slow"}', values: 60x30}
      - {series: 'fourfold_monitor_up{monitor="wide"}', values: 1x30}
      - {series: 'fourfold_gauges_cut{monitor="wide"}', values: 1x30}
      - {series: 'fourfold_gauges_cut{monitor="well"}', values: '0x30'}
    alert_rule_test:
      - eval_time: 20m
        alertname: FourfoldGaugesMissing
        exp_alerts:
          - exp_labels: {severity: warning, monitor: broken}
            exp_annotations: {summary: "Gauges of broken failed, or are over its series budget."}
          - exp_labels: {severity: warning, monitor: wide}
            exp_annotations: {summary: "Gauges of wide failed, or are over its series budget."}

  - name: the last replica loses its store
    interval: 1m
    input_series:
      - {series: 'fourfold_store_up{pod="a"}', values: '0x30'}
      - {series: 'fourfold_store_up{pod="b"}', values: 1x10 0x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: FourfoldDown}
      - &down
        eval_time: 16m
        alertname: FourfoldDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No fourfold replica is both scraped and able to use its store.}

  - name: an installation restarts, and later vanishes
    interval: 5m
    input_series:
      - {series: 'fourfold_store_up{pod="a"}', values: 1x2 stale}
      - {series: 'fourfold_store_up{pod="new"}', values: _x4 1x2 stale}
    alert_rule_test:
      - {eval_time: 15m, alertname: FourfoldDown}
      - {eval_time: 20m, alertname: FourfoldDown}
      - {<<: *down, eval_time: 40m}
      - {<<: *down, eval_time: 12h}

  - name: no scrape has ever succeeded
    interval: 1m
    input_series:
      - {series: 'up{job="fourfold",pod="a"}', values: '0x10'}
      - {series: 'up{job="another program",pod="b"}', values: '0x10'}
    alert_rule_test:
      - eval_time: 6m
        alertname: FourfoldDown
        exp_alerts:
          - exp_labels: {severity: critical, job: fourfold}
            exp_annotations: {summary: No fourfold replica is both scraped and able to use its store.}

  - name: the standby is lost, and stays lost on a new pod
    interval: 5m
    input_series:
      - {series: 'fourfold_store_synchronous{pod="a"}', values: 0x3 1x3 0x3}
      - {series: 'fourfold_store_synchronous{pod="new"}', values: _x12 0x24}
    alert_rule_test:
      - {eval_time: 15m, alertname: FourfoldStandbyLost}
      - {eval_time: 35m, alertname: FourfoldStandbyLost}
      - &standby
        eval_time: 45m
        alertname: FourfoldStandbyLost
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Commits no longer wait for a synchronous standby, so a failover can lose rows.
      - {<<: *standby, eval_time: 3h}

  - name: clocks jump
    interval: 1m
    input_series:
      - {series: 'fourfold_store_up{pod="ahead"}', values: 1x20}
      - {series: 'fourfold_clock_jump_seconds{pod="ahead"}', values: 0x9 25200x10}
      - {series: 'fourfold_clock_jump_seconds{pod="behind"}', values: 0x9 -600+0x10}
      - {series: 'fourfold_clock_jump_seconds{pod="a little ahead"}', values: 0x9 3600x10}
      - {series: 'fourfold_clock_jump_seconds{pod="right"}', values: '0x20'}
    alert_rule_test:
      - eval_time: 12m
        alertname: FourfoldClockJumped
        exp_alerts:
          - exp_labels: {severity: critical, pod: ahead}
            exp_annotations: {summary: A replica's clock has jumped by 7h 0m 0s.}
          - exp_labels: {severity: critical, pod: behind}
            exp_annotations: {summary: A replica's clock has jumped by -10m 0s.}

  - name: after 12 hours down, only a clock that is further ahead than that has jumped
    interval: 10m
    input_series:
      - {series: 'fourfold_store_up{pod="old"}', values: 1x6}
      - {series: 'fourfold_store_up{pod="right"}', values: _x78 1x6}
      - {series: 'fourfold_clock_jump_seconds{pod="right"}', values: _x78 43200x2 0x3}
      - {series: 'fourfold_clock_jump_seconds{pod="ahead"}', values: _x78 777600x6}
    alert_rule_test:
      - eval_time: 13h20m
        alertname: FourfoldClockJumped
        exp_alerts:
          - exp_labels: {severity: critical, pod: ahead}
            exp_annotations: {summary: A replica's clock has jumped by 9d 0h 0m 0s.}

  - name: consumers fall behind, stall and end
    interval: 1m
    input_series:
      - {series: 'fourfold_consumer_lag_messages{monitor="m",topic="busy",partition="0"}', values: 9000x60}
      - {series: 'fourfold_consumer_messages_total{monitor="m",topic="busy",outcome="counted"}', values: 0+60000x60}
      - {series: 'fourfold_consumer_lag_messages{monitor="m",topic="idle",partition="0"}', values: '0x60'}
      - {series: 'fourfold_consumer_messages_total{monitor="m",topic="idle",outcome="counted"}', values: 7x60}
      - {series: 'fourfold_consumer_lag_messages{monitor="m",topic="stuck",partition="0"}', values: 0x9 1+1x50}
      - {series: 'fourfold_consumer_messages_total{monitor="m",topic="stuck",outcome="counted"}', values: 0+1x9 9x50}
      - {series: 'fourfold_consumer_server_up{monitor="m",topic="gone",pod="a"}', values: 1x10}
      - {series: 'fourfold_consumer_lag_messages{monitor="m",topic="gone",pod="a",partition="0"}', values: '0x10'}
      - {series: 'fourfold_consumer_server_up{monitor="m",topic="idle",pod="replaced"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 20m, alertname: FourfoldConsumerLagging}
      - {eval_time: 20m, alertname: FourfoldConsumerDown}
      - eval_time: 45m
        alertname: FourfoldConsumerLagging
        exp_alerts:
          - exp_labels: {severity: warning, monitor: m, topic: stuck}
            exp_annotations: {summary: m is over 15 minutes behind the topic stuck.}
      - eval_time: 45m
        alertname: FourfoldConsumerDown
        exp_alerts:
          - exp_labels: {severity: warning, monitor: m, topic: gone}
            exp_annotations: {summary: No consumer reads the topic gone for m.}

  - name: a shadow's consumer hides no end of the served version's, and may itself be retired
    interval: 1m
    input_series:
      - {series: 'fourfold_consumer_server_up{monitor="m",topic="ended"}', values: 1x10}
      - {series: 'fourfold_consumer_lag_messages{monitor="m",topic="ended",partition="0"}', values: '0x10'}
      - {series: 'fourfold_consumer_lag_messages{monitor="m",topic="ended",shadow="true",partition="0"}', values: '0x60'}
      - {series: 'fourfold_consumer_server_up{monitor="m",topic="retired",shadow="true"}', values: 1x10}
      - {series: 'fourfold_consumer_lag_messages{monitor="m",topic="retired",partition="0"}', values: '0x60'}
    alert_rule_test:
      - eval_time: 45m
        alertname: FourfoldConsumerDown
        exp_alerts:
          - exp_labels: {severity: warning, monitor: m, topic: ended}
            exp_annotations: {summary: No consumer reads the topic ended for m.}
