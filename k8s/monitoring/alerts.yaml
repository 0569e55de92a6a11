# `spec` is a plain Prometheus rule file, which docs/alerts.md explains.
#
# Replicas export the same figures, so rules take their max. Every label but `instance` and `pod` is
# kept, so that installations stay apart. No rule looks back over 10 days, kube-prometheus-stack's
# default retention.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: fourfold
spec:
  groups:
    - name: fourfold-models
      rules:
        - alert: FourfoldGateFailing
          expr: max without (instance, pod) (fourfold_gate_breached) == 1
          for: 15m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.monitor }} fails {{ $labels.gate }} over {{ $labels.window }}."

        - alert: FourfoldSegmentGateFailing
          expr: max without (instance, pod) (fourfold_segment_gate_breached) == 1
          for: 15m
          labels: {severity: critical}
          annotations:
            summary: >-
              {{ $labels.monitor }} fails {{ $labels.gate }} for {{ $labels.segment_key }}
              "{{ $labels.segment }}" over {{ $labels.window }}.

        - alert: FourfoldOutcomesHidden
          expr: max without (instance, pod, window) (fourfold_outcomes_hidden) == 1
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: >-
              The labels of {{ $labels.monitor }} cannot support most of its metrics, so their gates
              cannot fail. Its report says why.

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

    # Learns how long each monitor usually goes without predictions, and without labels.
    - name: fourfold-rhythm
      interval: 1m
      rules:
        - record: fourfold:last_arrival:timestamp_seconds
          expr: max without (instance, pod) (fourfold_last_prediction_timestamp_seconds)
          labels: {rows: predictions}
        - record: fourfold:last_arrival:timestamp_seconds
          expr: max without (instance, pod) (fourfold_last_label_timestamp_seconds)
          labels: {rows: labels}

        - record: fourfold:silence:seconds
          expr: time() - fourfold:last_arrival:timestamp_seconds

        # The length of the silence that has just ended, or 0. `offset 1s` leaves out this evaluation.
        - record: fourfold:gap:seconds
          expr: |
            fourfold:last_arrival:timestamp_seconds
            - last_over_time(fourfold:last_arrival:timestamp_seconds[1h] offset 1s)

        # A gap counts only as far as an earlier one matches it, so one outage teaches nothing.
        # A new monitor has no earlier ones, so its gaps count whole until it has had a rhythm for a day.
        - record: fourfold:repeated_gap:seconds
          expr: |
            (fourfold:gap:seconds unless last_over_time(fourfold:has_rhythm:bool[1d] offset 1d))
            or max_over_time(fourfold:gap:seconds[4d] offset 1s) < fourfold:gap:seconds
            or fourfold:gap:seconds

        # From when rows have come in three 4-hour periods, until none has come for two weeks.
        # So a monitor that was filled once, such as a test set, has no rhythm to break.
        - record: fourfold:has_rhythm:bool
          expr: |
            (
              last_over_time(fourfold:has_rhythm:bool[1d])
              or sgn(changes(fourfold:last_arrival:timestamp_seconds[8d:4h]) >= 2)
            )
            and fourfold:silence:seconds < 14 * 86400

        # From 6 hours before this time last week to 2 hours after, as jobs run late and early.
        # Where scrapes were missing then, the silence is unknown, not short.
        - record: fourfold:silence_last_week:seconds
          expr: |
            max_over_time(fourfold:silence:seconds[8h] offset 6d22h)
            and fourfold:silence:seconds offset 7d6h
            and fourfold:silence:seconds offset 7d

        - record: fourfold:usual_silence:seconds
          expr: max_over_time(fourfold:repeated_gap:seconds[4d])
          labels: {period: recent}
        # The lesser of the last two weeks: a weekend comes in both, and an outage in one.
        - record: fourfold:usual_silence:seconds
          expr: |
            fourfold:silence_last_week:seconds offset 7d < fourfold:silence_last_week:seconds
            or fourfold:silence_last_week:seconds
            or fourfold:silence_last_week:seconds offset 7d
          labels: {period: weekly}

        # The cap keeps a silence of months from becoming usual.
        - record: fourfold:allowed_silence:seconds
          expr: |
            clamp_max(1.25 * max without (period) (fourfold:usual_silence:seconds) + 1800, 8 * 86400)

        - alert: FourfoldNoTraffic
          expr: |
            max without (rows) (
              fourfold:silence:seconds{rows="predictions"} > fourfold:allowed_silence:seconds
              and fourfold:has_rhythm:bool
            )
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.monitor }} has had no prediction for longer than is usual for it."

        # Labels are overdue, while predictions keep their rhythm and wait. Labels that have no
        # rhythm yet, or have never come, get the 30 hours that a nightly job would.
        - alert: FourfoldLabelsStalled
          expr: |
            (
              max without (rows) (
                fourfold:silence:seconds{rows="labels"}
                  > clamp_min(fourfold:allowed_silence:seconds, 6 * 3600)
                and (fourfold:has_rhythm:bool or fourfold:silence:seconds > 30 * 3600)
              )
              or (
                max without (instance, pod, window) (
                  max_over_time(fourfold_mature_predictions[1d] offset 30h)
                  or max_over_time(fourfold_predictions[1d] offset 30h)
                ) > 0
                unless max without (rows) (fourfold:silence:seconds{rows="labels"})
              )
            )
            and max without (rows) (
              fourfold:silence:seconds{rows="predictions"} <= fourfold:allowed_silence:seconds
            )
            and max without (instance, pod) (fourfold_waiting_ids) > 0
            and max without (instance, pod, window) (
              fourfold_mature_predictions or fourfold_predictions
            ) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.monitor }} has predictions that wait, and its labels are overdue."

    - name: fourfold-service
      interval: 1m
      rules:
        # `increase()` would miss rows that a pod's first scrape already counts. So the alerts compare
        # a count with the last one that any pod gave up to 15 minutes ago, or else with 0. They read
        # the pods' own series for that only until these three have a history.
        - record: fourfold:rows_dropped:max
          expr: max without (instance, pod) (fourfold_rows_dropped_total)
        - record: fourfold:rows_rejected:max
          expr: max without (instance, pod) (fourfold_rows_rejected_total)
        - record: fourfold:rows_overflowed:max
          expr: max without (instance, pod) (fourfold_rows_overflowed_total)

        # `!=`, because a monitor that is deleted and made again counts from 0.
        - alert: FourfoldRowsDropped
          expr: |
            (fourfold:rows_dropped:max > 0) != (
              last_over_time(fourfold:rows_dropped:max[7d] offset 15m)
              or max without (instance, pod) (fourfold_rows_dropped_total offset 15m)
              or 0 * fourfold:rows_dropped:max
            )
          labels: {severity: warning}
          annotations:
            summary: "Clients have dropped rows of {{ $labels.monitor }}."

        - alert: FourfoldRowsRejected
          expr: |
            (fourfold:rows_rejected:max > 0) != (
              last_over_time(fourfold:rows_rejected:max[7d] offset 15m)
              or max without (instance, pod) (fourfold_rows_rejected_total offset 15m)
              or 0 * fourfold:rows_rejected:max
            )
          labels: {severity: warning}
          annotations:
            summary: "Rows of {{ $labels.monitor }} are being rejected; `fourfold monitor show` says why."

        - alert: FourfoldSegmentsOverflowing
          expr: |
            (fourfold:rows_overflowed:max > 0) != (
              last_over_time(fourfold:rows_overflowed:max[7d] offset 15m)
              or max without (instance, pod) (fourfold_rows_overflowed_total offset 15m)
              or 0 * fourfold:rows_overflowed:max
            )
          labels: {severity: warning}
          annotations:
            summary: "Rows of {{ $labels.monitor }} are losing their segments to `max_segments`."

        - alert: FourfoldSettingsNotApplied
          expr: max without (instance, pod) (fourfold_monitor_unapplied) == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "The file's settings for {{ $labels.monitor }} were not applied; the log says why."

        - alert: FourfoldMonitorFailing
          expr: max without (instance, pod) (fourfold_monitor_failing) == 1
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "Batches of {{ $labels.monitor }} cannot be counted; the server's log says why."

        # Without gauges, none of the rules about a model can fire.
        - alert: FourfoldGaugesMissing
          expr: |
            max without (instance, pod) (fourfold_monitor_up) == 0
            or max without (instance, pod) (fourfold_gauges_cut) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "Gauges of {{ $labels.monitor }} failed, or are over its series budget."

        # `up` shows an installation that no scrape has ever reached.
        - record: fourfold:store_up:max
          expr: |
            max without (instance, pod) (fourfold_store_up)
            or 0 * max without (instance, pod) (up{job="fourfold"})

        # Once for each installation seen in the last week, or once if there has been none.
        - alert: FourfoldDown
          expr: |
            (last_over_time(fourfold:store_up:max[7d]) unless fourfold:store_up:max == 1)
            or absent_over_time(fourfold:store_up:max[7d])
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No fourfold replica is both scraped and able to use its store.

        # Many run without a standby on purpose, so only losing one is a fault.
        - alert: FourfoldStandbyLost
          expr: |
            min without (instance, pod) (fourfold_store_synchronous) == 0
            and max without (instance, pod) (max_over_time(fourfold_store_synchronous[7d])) == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Commits no longer wait for a synchronous standby, so a failover can lose rows.

        - record: fourfold:last_up:timestamp_seconds
          expr: time() * (fourfold:store_up:max == 1)
        - record: fourfold:downtime:seconds
          expr: time() - last_over_time(fourfold:last_up:timestamp_seconds[9d] offset 1s)

        # For up to a day after downtime, a right clock is ahead by that downtime.
        # The `for` is short because the server trusts a jump of 6 hours after 15 minutes.
        - alert: FourfoldClockJumped
          expr: |
            fourfold_clock_jump_seconds < 0
            or (
              fourfold_clock_jump_seconds > 6 * 3600
              unless fourfold_clock_jump_seconds
                < ignoring (instance, pod) group_left ()
                (max_over_time(fourfold:downtime:seconds[25h]) + 3600)
            )
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "A replica's clock has jumped by {{ $value | humanizeDuration }}."

    - name: fourfold-kafka
      interval: 1m
      rules:
        # The lag is set against the consumers' own pace, so one rule fits a topic of any size.
        - alert: FourfoldConsumerLagging
          expr: |
            sum without (instance, pod, partition) (
              max without (instance, pod) (fourfold_consumer_lag_messages)
            ) > sum without (instance, pod, outcome) (
              increase(fourfold_consumer_messages_total[15m])
            )
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.monitor }} is over 15 minutes behind the topic {{ $labels.topic }}."

        # Consumers that have ended, or that cannot reach the brokers, export no lag. A shadow's
        # does not stand in for another, and may be retired while its topic is still read.
        - alert: FourfoldConsumerDown
          expr: |
            (
              max without (instance, pod) (last_over_time(fourfold_consumer_server_up{shadow=""}[7d]))
              unless max without (instance, pod, partition) (fourfold_consumer_lag_messages)
            ) or (
              max without (instance, pod, shadow) (last_over_time(fourfold_consumer_server_up[7d]))
              unless max without (instance, pod, partition, shadow) (fourfold_consumer_lag_messages)
            )
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "No consumer reads the topic {{ $labels.topic }} for {{ $labels.monitor }}."
