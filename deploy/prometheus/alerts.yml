# Needs recording.yml. Each alert has a section of its name in docs/runbook.md.
# critical: predictions have stopped. warning: look today. info: worth knowing.
groups:
  - name: stream-nb-workers
    rules:
      - alert: StreamNBWorkersAbsent
        expr: |
          (max_over_time(job:stream_nb_workers:count[1d]) unless on (job) stream_nb_ready)
          or absent_over_time(stream_nb_ready[1d])
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: 'No worker of {{ or $labels.job "any group" }} answers.'
          runbook: docs/runbook.md#streamnbworkersabsent

      - alert: StreamNBWorkerDown
        expr: up == 0 and on (job) stream_nb_ready
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Worker {{ $labels.instance }} does not answer. Others of its group do."
          runbook: docs/runbook.md#streamnbworkerdown

      # An average, because a worker that fails over and over is ready for a moment each time.
      - alert: StreamNBWorkerNotReady
        expr: avg_over_time(stream_nb_ready[5m]) < 0.5 and stream_nb_ready
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "Worker {{ $labels.instance }} waits for Kafka, or is still restoring."
          runbook: docs/runbook.md#streamnbworkernotready

      - alert: StreamNBStalled
        expr: |
          (stream_nb_lag_records > 0 or rate(stream_nb_commit_failures_total[5m]) > 0)
          unless on (job, instance) rate(stream_nb_commit_duration_seconds_count[5m]) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Worker {{ $labels.instance }} has records to read and commits nothing."
          runbook: docs/runbook.md#streamnbstalled

      - alert: StreamNBFallingBehind
        expr: |
          job:stream_nb_lag_records:sum > 10000
          and deriv(job:stream_nb_lag_records:sum[10m]) >= 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} is {{ $value | humanize }} records behind, and not catching up."
          runbook: docs/runbook.md#streamnbfallingbehind

      - alert: StreamNBModelStale
        expr: stream_nb_model_staleness_seconds > 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Worker {{ $labels.instance }} lacks what the others learned lately."
          runbook: docs/runbook.md#streamnbmodelstale

  - name: stream-nb-input
    rules:
      - alert: StreamNBDeadLetters
        expr: sum by (job, reason) (increase(stream_nb_dead_letters_total[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has rejected records as {{ $labels.reason }}."
          runbook: docs/runbook.md#streamnbdeadletters

      # Quiet for a group that has had no labels all week, and for one that gets no events either.
      - alert: StreamNBLabelsStopped
        expr: |
          job:stream_nb_labels:increase1h == 0
          and max_over_time(job:stream_nb_labels:increase1h[7d]) > 0
          and sum by (job) (increase(stream_nb_events_total{kind="unlabelled"}[1h])) >= 100
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} gets events, but has had no label for two hours."
          runbook: docs/runbook.md#streamnblabelsstopped

      # A label counts as unmatched only after labels.window, so the growth of the queue counts too.
      - alert: StreamNBLabelsUnmatched
        expr: |
          (
            job:stream_nb_waiting_labels:sum - job:stream_nb_waiting_labels:sum offset 1h
            + sum by (job) (increase(stream_nb_unmatched_labels_total[1h]))
          )
          / (sum by (job) (increase(stream_nb_events_total{kind="label"}[1h])) >= 50)
          > 0.2
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the labels of {{ $labels.job }} find no event."
          runbook: docs/runbook.md#streamnblabelsunmatched

      - alert: StreamNBLabelsMisrouted
        expr: sum by (job) (increase(stream_nb_labels_total{result="misrouted"}[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Labels of {{ $labels.job }} reach another partition than their events."
          runbook: docs/runbook.md#streamnblabelsmisrouted

  - name: stream-nb-model
    rules:
      # Set the 0.8 of these two from a backtest of your own log.
      - alert: StreamNBPrecisionLow
        expr: |
          job_class:stream_nb_precision:ratio_increase1h < 0.8
          and job_class:stream_nb_scored_predictions:increase1h >= 100
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Precision for {{ $labels.class }} was {{ $value | humanizePercentage }} over the last hour."
          runbook: docs/runbook.md#streamnbprecisionlow

      - alert: StreamNBRecallLow
        expr: |
          job_class:stream_nb_recall:ratio_increase1h < 0.8
          and job_class:stream_nb_scored_labels:increase1h >= 100
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Recall for {{ $labels.class }} was {{ $value | humanizePercentage }} over the last hour."
          runbook: docs/runbook.md#streamnbrecalllow

      - alert: StreamNBDrift
        expr: sum by (job) (increase(stream_nb_drifts_total[1h])) > 0
        labels:
          severity: info
        annotations:
          summary: "The error rate of {{ $labels.job }} has risen within the last hour."
          runbook: docs/runbook.md#streamnbdrift

      # An overlong text is cut short and still classified, which is no reason to call anyone.
      - alert: StreamNBCapReached
        expr: sum by (job, part) (increase(stream_nb_cap_hits_total{part!="tokens"}[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has reached its cap on {{ $labels.part }}."
          runbook: docs/runbook.md#streamnbcapreached
