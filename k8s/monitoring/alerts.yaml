# `spec` is a plain Prometheus rule file. Replicas export the same figures, so rules take their max.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: fourfold
spec:
  groups:
    - name: fourfold-models
      rules:
        - alert: FourfoldGateFailing
          expr: max without (instance, pod, verdict) (fourfold_gate{verdict="fail"}) == 1
          for: 15m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.monitor }} fails {{ $labels.gate }} over {{ $labels.window }}."

        # A monitor that was filled once, such as a test set, is not expected to have traffic.
        - alert: FourfoldNoTraffic
          expr: |
            time() - max without (instance, pod) (fourfold_last_prediction_timestamp_seconds) > 1800
            and changes(
              max without (instance, pod) (fourfold_last_prediction_timestamp_seconds)[7d:10m]
            ) > 2
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.monitor }} has had no prediction for 30 minutes or more."

        # Predictions flow and some are past the label delay, but no label comes.
        - alert: FourfoldLabelsStalled
          expr: |
            max without (instance, pod) (fourfold_waiting_ids) > 0
            and max without (instance, pod, window) (fourfold_predictions) > 0
            and time() - max without (instance, pod) (fourfold_last_prediction_timestamp_seconds) < 3600
            unless time() - max without (instance, pod) (fourfold_last_label_timestamp_seconds) < 3600
          for: 5h
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.monitor }} has had no label for 5 hours or more."

        - alert: FourfoldDrift
          expr: |
            max without (instance, pod) (fourfold_psi) > 0.25
            and max without (instance, pod) (fourfold_drift_predictions) >= 1000
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: >-
              The scores of {{ $labels.monitor }} have moved from the reference over
              {{ $labels.window }}: PSI {{ $value | printf "%.2f" }}.

        # On few rows the best threshold fits the noise, and would always seem to save.
        - alert: FourfoldThresholdFarFromBest
          expr: |
            max without (instance, pod) (fourfold_current_cost - fourfold_best_cost)
              > 0.2 * max without (instance, pod) (abs(fourfold_current_cost))
            and min without (instance, pod, class) (fourfold_class_support) >= 100
          for: 1h
          labels: {severity: info}
          annotations:
            summary: >-
              Another threshold would have saved {{ $labels.monitor }} {{ $value | humanize }} over
              {{ $labels.window }}, more than a fifth of its cost.

    - name: fourfold-service
      rules:
        - alert: FourfoldRowsDropped
          expr: max without (instance, pod) (increase(fourfold_rows_dropped_total[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: "Clients are dropping rows of {{ $labels.monitor }}."

        - alert: FourfoldRowsRejected
          expr: max without (instance, pod) (increase(fourfold_rows_rejected_total[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: "Rows of {{ $labels.monitor }} are being rejected; `fourfold monitor show` says why."

        # Without gauges, none of the rules above can fire.
        - alert: FourfoldGaugesMissing
          expr: |
            max without (instance, pod) (fourfold_monitor_up) == 0
            or max without (instance, pod) (fourfold_gauges_cut) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "Gauges of {{ $labels.monitor }} failed, or are over its series budget."

        - alert: FourfoldDown
          expr: absent(fourfold_store_up == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No fourfold replica is both scraped and able to read its store.
