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

      # A job may hold other targets, so only one that has answered as a worker counts.
      - alert: StreamNBWorkerDown
        expr: |
          up == 0
          and on (job, instance) last_over_time(stream_nb_ready[7d])
          and on (job) stream_nb_ready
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

      # The second half warns a day ahead when the disk fills fast.
      - alert: StreamNBDiskFilling
        expr: |
          job:stream_nb_disk_used:max_ratio > 0.7
          or job:stream_nb_disk_used:max_ratio > 0.3
          and predict_linear(job:stream_nb_disk_used:max_ratio[6h], 24 * 3600) > 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has used {{ $value | humanizePercentage }} of its room for remembered events."
          runbook: docs/runbook.md#streamnbdiskfilling

      # Damage is mostly found at the start, before the first scrape, which increase() would miss.
      - alert: StreamNBDiskFaults
        expr: |
          increase(stream_nb_disk_faults_total[30m]) > 0
          or (stream_nb_disk_faults_total > 0 unless last_over_time(stream_nb_disk_faults_total[1h] offset 30m))
        labels:
          severity: warning
        annotations:
          summary: "Worker {{ $labels.instance }} found its local files damaged, or could not write them."
          runbook: docs/runbook.md#streamnbdiskfaults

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
          description: >-
            a label is on another partition than its event, because their keys or partitioners
            differ; set labels.routing = "id", or else give both the same key, and give
            librdkafka producers partitioner=murmur2_random
          runbook: docs/runbook.md#streamnblabelsmisrouted

      # The other causes. An id that comes again now and then is no reason to call anyone.
      - alert: StreamNBJoinMisses
        expr: |
          sum by (job, cause) (
            increase(stream_nb_join_misses_total{cause!~"other_partition|id_reused"}[30m])
          ) > 0
          or sum by (job, cause) (increase(stream_nb_join_misses_total{cause="id_reused"}[30m]))
          > on (job) group_left 0.01 * sum by (job) (increase(stream_nb_events_total[30m]))
        labels:
          severity: warning
        annotations:
          summary: "Labels of {{ $labels.job }} miss their events: {{ $labels.cause }}."
          description: >-
            {{- if eq $labels.cause "label_differs" -}}
            a label has the id of a waiting event but another value for a field, so it was learned
            as a new event; if its input holds only labels, set role = "labels" under
            [inputs.NAME], or if it is an edit, set labels.same_id = "update"
            {{- else if eq $labels.cause "label_came_first" -}}
            a label from a source came before its event with other fields beside it, so it was
            learned as an event; set role = "labels" under [inputs.NAME] for its input
            {{- else if eq $labels.cause "id_reused" -}}
            an id came again with other features, so it was taken for a new event; if it is an
            edit of the old one, set labels.same_id = "update"
            {{- else if eq $labels.cause "events_pushed_out" -}}
            a share of the events was forgotten for want of room, before their labels came;
            raise labels.max_disk_bytes
            {{- else if eq $labels.cause "labels_pushed_out" -}}
            labels that were waiting for their events were forgotten for want of room, and no
            event was pushed out for them; check that their ids match the events', or raise
            labels.max_disk_bytes
            {{- end -}}
          runbook: docs/runbook.md#streamnbjoinmisses

      # A few wrong times do no harm, so this waits until they keep coming.
      - alert: StreamNBWrongClock
        expr: sum by (job) (increase(stream_nb_doubted_times_total[10m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} keeps getting events whose times it does not believe."
          runbook: docs/runbook.md#streamnbwrongclock

      # A source without a past counts as one that never corrects, unless the whole group is new.
      - alert: StreamNBCorrectionsBurst
        expr: |
          (
            job_source:stream_nb_corrections:increase15m >= 50
            unless job_source:stream_nb_corrections:increase15m
            <= 5 * job_source:stream_nb_corrections:usual
          )
          and on (job) job_source:stream_nb_corrections:usual offset 1h
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.source }} changed {{ printf "%.0f" $value }} labels of {{ $labels.job }} in 15 minutes.'
          runbook: docs/runbook.md#streamnbcorrectionsburst

      # A backtest names a source by the same numbers.
      - alert: StreamNBSourceDisagrees
        expr: |
          (job_source:stream_nb_disagreed:increase1h >= 20) / job_source:stream_nb_verdicts:increase1h
          >= clamp_min(
            5 * (
              sum by (job) (job_source:stream_nb_disagreed:increase1d)
              - on (job) group_right job_source:stream_nb_disagreed:increase1d
            ) / (
              sum by (job) (job_source:stream_nb_verdicts:increase1d)
              - on (job) group_right job_source:stream_nb_verdicts:increase1d >= 50
            ), 0.25
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source }} disagrees with {{ $value | humanizePercentage }} of the confident predictions of {{ $labels.job }}."
          runbook: docs/runbook.md#streamnbsourcedisagrees

      - alert: StreamNBOnlyMistakes
        expr: max by (job) (stream_nb_figures_withheld{reason="only_mistakes"}) == 1
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "Only wrong predictions of {{ $labels.job }} get labels, so it has no figures."
          runbook: docs/runbook.md#streamnbonlymistakes

      - alert: StreamNBFieldVanished
        expr: |
          job_field:stream_nb_field_missing:increase15m
          / (job_field:stream_nb_field_events:increase15m >= 50)
          > job_field:stream_nb_field_missing_ratio:usual + 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.field }} is missing from {{ $value | humanizePercentage }} of the events of {{ $labels.job }}."
          runbook: docs/runbook.md#streamnbfieldvanished

  - name: stream-nb-model
    rules:
      # Set the 0.8 of these two from a backtest of your own log. Under [audit], few labels may
      # stand behind a figure, so these three take the high end of its interval instead.
      - alert: StreamNBPrecisionLow
        expr: |
          (
            job_class:stream_nb_precision:ratio_increase1h < 0.8
            and job_class:stream_nb_scored_predictions:increase1h >= 100
            unless on (job) job_action:stream_nb_audit_chance:min1h
          )
          or sum by (job, class) (
            job_figure:stream_nb_estimate:value and job_figure:stream_nb_estimate:high{figure="precision"} < 0.8
          )
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Precision for {{ $labels.class }} was {{ $value | humanizePercentage }} over the last hour."
          runbook: docs/runbook.md#streamnbprecisionlow

      - alert: StreamNBRecallLow
        expr: |
          (
            job_class:stream_nb_recall:ratio_increase1h < 0.8
            and job_class:stream_nb_scored_labels:increase1h >= 100
            unless on (job) job_action:stream_nb_audit_chance:min1h
          )
          or sum by (job, class) (
            job_figure:stream_nb_estimate:value and job_figure:stream_nb_estimate:high{figure="recall"} < 0.8
          )
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Recall for {{ $labels.class }} was {{ $value | humanizePercentage }} over the last hour."
          runbook: docs/runbook.md#streamnbrecalllow

      # Over all classes, since with many of them none may have the support that those two need.
      - alert: StreamNBAccuracyLow
        expr: |
          (
            job:stream_nb_accuracy:ratio_increase1h < 0.5
            or job:stream_nb_accuracy:ratio_increase1h < job:stream_nb_accuracy:usual - 0.15
          )
          and job:stream_nb_scored_labels:increase1h >= 100
          unless on (job) job_action:stream_nb_audit_chance:min1h
          or sum by (job) (
            job_figure:stream_nb_estimate:value and (
              job_figure:stream_nb_estimate:high{figure="accuracy"} < 0.5
              or job_figure:stream_nb_estimate:high{figure="accuracy"}
              < on (job) group_left job:stream_nb_estimated_accuracy:usual - 0.15
            )
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The accuracy of {{ $labels.job }} was {{ $value | humanizePercentage }} over the last hour."
          runbook: docs/runbook.md#streamnbaccuracylow

      # Lengthen the 6h if reviews take longer than that.
      - alert: StreamNBAuditLabelsMissing
        expr: |
          sum by (job) (increase(stream_nb_audit_labels_total{state="arrived"}[6h]))
          / (sum by (job) (increase(stream_nb_audit_labels_total{state="requested"}[6h])) >= 50)
          < 0.8
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of the labels that {{ $labels.job }} asked for have come."
          runbook: docs/runbook.md#streamnbauditlabelsmissing

      # The share that would have to change class to give the usual mix. It needs no labels.
      - alert: StreamNBPredictionsShifted
        expr: |
          sum by (job) (
            job_class:stream_nb_predictions_share:usual
            - job_class:stream_nb_predictions:increase1h
            / on (job) group_left () (sum by (job) (job_class:stream_nb_predictions:increase1h) >= 500)
            > 0
          ) > 0.3
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the predictions of {{ $labels.job }} have moved to other classes."
          runbook: docs/runbook.md#streamnbpredictionsshifted

      - alert: StreamNBDrift
        expr: sum by (job) (increase(stream_nb_drifts_total[1h])) > 0
        labels:
          severity: info
        annotations:
          summary: "The error rate of {{ $labels.job }} has risen within the last hour."
          runbook: docs/runbook.md#streamnbdrift

      # Two caps lose nothing worth a call: an overlong text is cut short and still classified, and
      # events that do not fit in memory go to disk.
      - alert: StreamNBCapReached
        expr: sum by (job, part) (increase(stream_nb_cap_hits_total{part!="tokens"}[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has reached its cap on {{ $labels.part }}."
          runbook: docs/runbook.md#streamnbcapreached
