# Run with: promtool test rules rules.test.yml
# Series have one sample a minute. Each alert has a case named "fires" and one named "is quiet".
rule_files: [recording.yml, alerts.yml]
evaluation_interval: 1m
group_eval_order:
  - stream-nb-quality
  - stream-nb-audit
  - stream-nb-flow
  - stream-nb-usual
  - stream-nb-workers
  - stream-nb-input
  - stream-nb-model

tests:
  - name: StreamNBWorkersAbsent fires for the group that vanished
    interval: 1m
    input_series:
      - series: stream_nb_ready{job="g", instance="a"}
        values: 1x5 stale
      - series: stream_nb_ready{job="other", instance="b"}
        values: 1x20
    alert_rule_test:
      - alertname: StreamNBWorkersAbsent
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: g, severity: critical}
            exp_annotations:
              summary: No worker of g answers.
              runbook: docs/runbook.md#streamnbworkersabsent

  - name: StreamNBWorkersAbsent fires when no worker ever started
    interval: 1m
    input_series:
      - series: up{job="g", instance="a"}
        values: 0x10
    alert_rule_test:
      - alertname: StreamNBWorkersAbsent
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No worker of any group answers.
              runbook: docs/runbook.md#streamnbworkersabsent

  - name: StreamNBWorkersAbsent is quiet while one worker is left
    interval: 1m
    input_series:
      - series: stream_nb_ready{job="g", instance="a"}
        values: 1x5 stale
      - series: stream_nb_ready{job="g", instance="b"}
        values: 1x20
    alert_rule_test:
      - alertname: StreamNBWorkersAbsent
        eval_time: 15m
        exp_alerts: []

  - name: StreamNBWorkerDown fires for one of two
    interval: 1m
    input_series:
      - series: up{job="g", instance="a"}
        values: 1 0x20
      - series: stream_nb_ready{job="g", instance="a"}
        values: 1 stale
      - series: up{job="g", instance="b"}
        values: 1x20
      - series: stream_nb_ready{job="g", instance="b"}
        values: 1x20
    alert_rule_test:
      - alertname: StreamNBWorkerDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: g, instance: a, severity: warning}
            exp_annotations:
              summary: Worker a does not answer. Others of its group do.
              runbook: docs/runbook.md#streamnbworkerdown

  - name: StreamNBWorkerDown is quiet for a restart, and for other programs
    interval: 1m
    input_series:
      - series: up{job="g", instance="a"}
        values: 1x3 0 0 1x5
      - series: stream_nb_ready{job="g", instance="a"}
        values: 1x3 stale _ 1x5
      - series: up{job="g", instance="sidecar"}
        values: 0x10
      - series: stream_nb_ready{job="g", instance="b"}
        values: 1x10
      - series: up{job="database", instance="c"}
        values: 0x10
    alert_rule_test:
      - alertname: StreamNBWorkerDown
        eval_time: 5m
        exp_alerts: []

  - name: StreamNBWorkerNotReady fires although the worker is ready now and then
    interval: 1m
    input_series:
      - series: stream_nb_ready{job="g", instance="a"}
        values: 0x5 1 0x3 1 0x5
    alert_rule_test:
      - alertname: StreamNBWorkerNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: g, instance: a, severity: critical}
            exp_annotations:
              summary: Worker a waits for Kafka, or is still restoring.
              runbook: docs/runbook.md#streamnbworkernotready

  - name: StreamNBWorkerNotReady is quiet for a short restore
    interval: 1m
    input_series:
      - series: stream_nb_ready{job="g", instance="a"}
        values: 1x7 0x7
    alert_rule_test:
      - alertname: StreamNBWorkerNotReady
        eval_time: 12m
        exp_alerts: []

  - name: StreamNBStalled fires for the worker that stopped committing
    interval: 1m
    input_series:
      - series: stream_nb_lag_records{job="g", instance="a"}
        values: 40x20
      - series: stream_nb_commit_duration_seconds_count{job="g", instance="a"}
        values: 0+9x5 45x15
      - series: stream_nb_lag_records{job="g", instance="b"}
        values: 40x20
      - series: stream_nb_commit_duration_seconds_count{job="g", instance="b"}
        values: 0+9x20
    alert_rule_test:
      - alertname: StreamNBStalled
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: g, instance: a, severity: critical}
            exp_annotations:
              summary: Worker a has records to read and commits nothing.
              runbook: docs/runbook.md#streamnbstalled

  - name: StreamNBStalled fires when every attempt fails before the lag is known
    interval: 1m
    input_series:
      - series: stream_nb_commit_failures_total{job="g", instance="a"}
        values: 0+12x20
      - series: stream_nb_commit_duration_seconds_count{job="g", instance="a"}
        values: 0x20
    alert_rule_test:
      - alertname: StreamNBStalled
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: g, instance: a, severity: critical}
            exp_annotations:
              summary: Worker a has records to read and commits nothing.
              runbook: docs/runbook.md#streamnbstalled

  - name: StreamNBStalled is quiet when there is nothing to read
    interval: 1m
    input_series:
      - series: stream_nb_lag_records{job="g", instance="a"}
        values: 0x20
      - series: stream_nb_commit_duration_seconds_count{job="g", instance="a"}
        values: 45x20
    alert_rule_test:
      - alertname: StreamNBStalled
        eval_time: 16m
        exp_alerts: []

  - name: StreamNBFallingBehind fires on the sum of two growing lags
    interval: 1m
    input_series:
      - series: stream_nb_lag_records{job="g", instance="a"}
        values: 6000+100x30
      - series: stream_nb_lag_records{job="g", instance="b"}
        values: 6000+100x30
    alert_rule_test:
      - alertname: StreamNBFallingBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: g, severity: warning}
            exp_annotations:
              summary: g is 16k records behind, and not catching up.
              runbook: docs/runbook.md#streamnbfallingbehind

  - name: StreamNBFallingBehind is quiet while a backlog shrinks
    interval: 1m
    input_series:
      - series: stream_nb_lag_records{job="g", instance="a"}
        values: 900000-10000x30
    alert_rule_test:
      - alertname: StreamNBFallingBehind
        eval_time: 20m
        exp_alerts: []

  - name: StreamNBModelStale fires when following has stopped
    interval: 1m
    input_series:
      - series: stream_nb_model_staleness_seconds{job="g", instance="a"}
        values: 0+60x10
    alert_rule_test:
      - alertname: StreamNBModelStale
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: g, instance: a, severity: warning}
            exp_annotations:
              summary: Worker a lacks what the others learned lately.
              runbook: docs/runbook.md#streamnbmodelstale

  - name: StreamNBModelStale is quiet at a second or two
    interval: 1m
    input_series:
      - series: stream_nb_model_staleness_seconds{job="g", instance="a"}
        values: 2x10
    alert_rule_test:
      - alertname: StreamNBModelStale
        eval_time: 8m
        exp_alerts: []

  - name: StreamNBDeadLetters fires on a single record
    interval: 1m
    input_series:
      - series: stream_nb_dead_letters_total{job="g", instance="a", reason="not_json"}
        values: 0x5 1x5
      - series: stream_nb_dead_letters_total{job="g", instance="a", reason="bad_time"}
        values: 0x10
    alert_rule_test:
      - alertname: StreamNBDeadLetters
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: g, reason: not_json, severity: warning}
            exp_annotations:
              summary: g has rejected records as not_json.
              runbook: docs/runbook.md#streamnbdeadletters

  - name: StreamNBDeadLetters is quiet for old ones, and across a restart
    interval: 1m
    input_series:
      - series: stream_nb_dead_letters_total{job="g", instance="a", reason="not_json"}
        values: 7x5 0x5
    alert_rule_test:
      - alertname: StreamNBDeadLetters
        eval_time: 8m
        exp_alerts: []

  - name: StreamNBLabelsStopped fires while events go on
    interval: 1m
    input_series:
      - series: stream_nb_events_total{job="g", instance="a", kind="unlabelled"}
        values: 0+50x180
      - series: stream_nb_events_total{job="g", instance="a", kind="label"}
        values: 0+5x20 100x160
    alert_rule_test:
      - alertname: StreamNBLabelsStopped
        eval_time: 150m
        exp_alerts:
          - exp_labels: {job: g, severity: warning}
            exp_annotations:
              summary: g gets events, but has had no label for two hours.
              runbook: docs/runbook.md#streamnblabelsstopped

  - name: StreamNBLabelsStopped is quiet without events, and for a group that never has labels
    interval: 1m
    input_series:
      - series: stream_nb_events_total{job="g", instance="a", kind="unlabelled"}
        values: 0+50x20 1000x160
      - series: stream_nb_events_total{job="g", instance="a", kind="label"}
        values: 0+5x20 100x160
      - series: stream_nb_events_total{job="frozen", instance="b", kind="unlabelled"}
        values: 0+50x180
      - series: stream_nb_events_total{job="frozen", instance="b", kind="label"}
        values: 0x180
    alert_rule_test:
      - alertname: StreamNBLabelsStopped
        eval_time: 150m
        exp_alerts: []

  - name: StreamNBLabelsUnmatched fires on labels that pile up or expire
    interval: 1m
    input_series:
      - series: stream_nb_events_total{job="g", instance="a", kind="label"}
        values: 0+10x100
      - series: stream_nb_waiting_labels{job="g", instance="a"}
        values: 0+3x100
      - series: stream_nb_unmatched_labels_total{job="g", instance="a"}
        values: 0+2x100
    alert_rule_test:
      - alertname: StreamNBLabelsUnmatched
        eval_time: 95m
        exp_alerts:
          - exp_labels: {job: g, severity: warning}
            exp_annotations:
              summary: 50% of the labels of g find no event.
              runbook: docs/runbook.md#streamnblabelsunmatched

  - name: StreamNBLabelsUnmatched is quiet for labels that are only early
    interval: 1m
    input_series:
      - series: stream_nb_events_total{job="g", instance="a", kind="label"}
        values: 0+10x100
      - series: stream_nb_waiting_labels{job="g", instance="a"}
        values: 400x100
      - series: stream_nb_unmatched_labels_total{job="g", instance="a"}
        values: 0x100
    alert_rule_test:
      - alertname: StreamNBLabelsUnmatched
        eval_time: 95m
        exp_alerts: []

  - name: StreamNBLabelsMisrouted fires on the first
    interval: 1m
    input_series:
      - series: stream_nb_labels_total{job="g", instance="a", result="misrouted"}
        values: 0x5 1x5
    alert_rule_test:
      - alertname: StreamNBLabelsMisrouted
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: g, severity: warning}
            exp_annotations:
              summary: Labels of g reach another partition than their events.
              description: >-
                a label is on another partition than its event, because their keys or partitioners
                differ; set labels.routing = "id", or else give both the same key, and give
                librdkafka producers partitioner=murmur2_random
              runbook: docs/runbook.md#streamnblabelsmisrouted

  - name: StreamNBLabelsMisrouted is quiet for early labels
    interval: 1m
    input_series:
      - series: stream_nb_labels_total{job="g", instance="a", result="misrouted"}
        values: 0x10
      - series: stream_nb_labels_total{job="g", instance="a", result="early"}
        values: 0+5x10
    alert_rule_test:
      - alertname: StreamNBLabelsMisrouted
        eval_time: 8m
        exp_alerts: []

  - name: StreamNBPrecisionLow fires at 0.1 for workers at 1 of 1 and 0 of 9
    interval: 1m
    input_series:
      - series: stream_nb_correct_predictions_total{job="g", instance="a", class="spam"}
        values: 0+1x70
      - series: stream_nb_scored_predictions_total{job="g", instance="a", class="spam"}
        values: 0+1x70
      - series: stream_nb_correct_predictions_total{job="g", instance="b", class="spam"}
        values: 0x70
      - series: stream_nb_scored_predictions_total{job="g", instance="b", class="spam"}
        values: 0+9x70
    alert_rule_test:
      - alertname: StreamNBPrecisionLow
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: g, class: spam, severity: warning}
            exp_annotations:
              summary: Precision for spam was 10% over the last hour.
              runbook: docs/runbook.md#streamnbprecisionlow

  - name: StreamNBPrecisionLow is quiet for a good class, and for a bad one with little support
    interval: 1m
    input_series:
      - series: stream_nb_correct_predictions_total{job="g", instance="a", class="ham"}
        values: 0+9x70
      - series: stream_nb_scored_predictions_total{job="g", instance="a", class="ham"}
        values: 0+10x70
      - series: stream_nb_correct_predictions_total{job="g", instance="a", class="rare"}
        values: 0x70
      - series: stream_nb_scored_predictions_total{job="g", instance="a", class="rare"}
        values: 0+1x70
    alert_rule_test:
      - alertname: StreamNBPrecisionLow
        eval_time: 65m
        exp_alerts: []

  - name: StreamNBRecallLow fires at 0.1 for workers at 1 of 1 and 0 of 9
    interval: 1m
    input_series:
      - series: stream_nb_correct_predictions_total{job="g", instance="a", class="spam"}
        values: 0+1x70
      - series: stream_nb_scored_labels_total{job="g", instance="a", class="spam"}
        values: 0+1x70
      - series: stream_nb_correct_predictions_total{job="g", instance="b", class="spam"}
        values: 0x70
      - series: stream_nb_scored_labels_total{job="g", instance="b", class="spam"}
        values: 0+9x70
    alert_rule_test:
      - alertname: StreamNBRecallLow
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: g, class: spam, severity: warning}
            exp_annotations:
              summary: Recall for spam was 10% over the last hour.
              runbook: docs/runbook.md#streamnbrecalllow

  - name: StreamNBRecallLow is quiet for a good class, and for a bad one with little support
    interval: 1m
    input_series:
      - series: stream_nb_correct_predictions_total{job="g", instance="a", class="ham"}
        values: 0+9x70
      - series: stream_nb_scored_labels_total{job="g", instance="a", class="ham"}
        values: 0+10x70
      - series: stream_nb_correct_predictions_total{job="g", instance="a", class="rare"}
        values: 0x70
      - series: stream_nb_scored_labels_total{job="g", instance="a", class="rare"}
        values: 0+1x70
    alert_rule_test:
      - alertname: StreamNBRecallLow
        eval_time: 65m
        exp_alerts: []

  - name: StreamNBDrift fires on a detection
    interval: 1m
    input_series:
      - series: stream_nb_drifts_total{job="g", instance="a"}
        values: 0x5 1x5
    alert_rule_test:
      - alertname: StreamNBDrift
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: g, severity: info}
            exp_annotations:
              summary: The error rate of g has risen within the last hour.
              runbook: docs/runbook.md#streamnbdrift

  - name: StreamNBDrift is quiet an hour later
    interval: 1m
    input_series:
      - series: stream_nb_drifts_total{job="g", instance="a"}
        values: 0x5 1x70
    alert_rule_test:
      - alertname: StreamNBDrift
        eval_time: 70m
        exp_alerts: []

  - name: StreamNBDiskFilling fires when one worker is three quarters full
    interval: 1m
    input_series:
      - series: stream_nb_state_size{job="g", instance="a", part="disk_bytes"}
        values: 750x120
      - series: stream_nb_state_cap{job="g", instance="a", part="disk_bytes"}
        values: 1000x120
      - series: stream_nb_state_size{job="g", instance="b", part="disk_bytes"}
        values: 100x120
      - series: stream_nb_state_cap{job="g", instance="b", part="disk_bytes"}
        values: 1000x120
    alert_rule_test:
      - alertname: StreamNBDiskFilling
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: g, severity: warning}
            exp_annotations:
              summary: g has used 75% of its room for remembered events.
              runbook: docs/runbook.md#streamnbdiskfilling

  - name: StreamNBDiskFilling fires earlier when the rest would go within a day
    interval: 1m
    input_series:
      - series: stream_nb_state_size{job="g", instance="a", part="disk_bytes"}
        values: 280+1x120
      - series: stream_nb_state_cap{job="g", instance="a", part="disk_bytes"}
        values: 1000x120
    alert_rule_test:
      - alertname: StreamNBDiskFilling
        eval_time: 120m
        exp_alerts:
          - exp_labels: {job: g, severity: warning}
            exp_annotations:
              summary: g has used 40% of its room for remembered events.
              runbook: docs/runbook.md#streamnbdiskfilling

  - name: StreamNBDiskFilling is quiet for a steady half, for full memory and for a worker without partitions
    interval: 1m
    input_series:
      - series: stream_nb_state_size{job="g", instance="a", part="disk_bytes"}
        values: 500x120
      - series: stream_nb_state_cap{job="g", instance="a", part="disk_bytes"}
        values: 1000x120
      - series: stream_nb_state_size{job="g", instance="a", part="remembered_bytes"}
        values: 1000x120
      - series: stream_nb_state_cap{job="g", instance="a", part="remembered_bytes"}
        values: 1000x120
      - series: stream_nb_state_size{job="g", instance="b", part="disk_bytes"}
        values: 5x120
      - series: stream_nb_state_cap{job="g", instance="b", part="disk_bytes"}
        values: 0x120
    alert_rule_test:
      - alertname: StreamNBDiskFilling
        eval_time: 120m
        exp_alerts: []

  - name: StreamNBDiskFaults fires on a new fault
    interval: 1m
    input_series:
      - series: stream_nb_disk_faults_total{job="g", instance="a"}
        values: 0x50 1x10
    alert_rule_test:
      - alertname: StreamNBDiskFaults
        eval_time: 55m
        exp_alerts:
          - exp_labels: {job: g, instance: a, severity: warning}
            exp_annotations:
              summary: Worker a found its local files damaged, or could not write them.
              runbook: docs/runbook.md#streamnbdiskfaults

  - name: StreamNBDiskFaults fires on a fault from before the first scrape
    interval: 1m
    input_series:
      - series: stream_nb_disk_faults_total{job="g", instance="a"}
        values: _x50 1x10
    alert_rule_test:
      - alertname: StreamNBDiskFaults
        eval_time: 55m
        exp_alerts:
          - exp_labels: {job: g, instance: a, severity: warning}
            exp_annotations:
              summary: Worker a found its local files damaged, or could not write them.
              runbook: docs/runbook.md#streamnbdiskfaults

  - name: StreamNBDiskFaults is quiet for an old fault, and for none
    interval: 1m
    input_series:
      - series: stream_nb_disk_faults_total{job="g", instance="a"}
        values: 1x60
      - series: stream_nb_disk_faults_total{job="g", instance="b"}
        values: _x50 0x10
    alert_rule_test:
      - alertname: StreamNBDiskFaults
        eval_time: 55m
        exp_alerts: []

  - name: StreamNBWrongClock fires while wrong times keep coming
    interval: 1m
    input_series:
      - series: stream_nb_doubted_times_total{job="g", instance="a"}
        values: 0+3x30
    alert_rule_test:
      - alertname: StreamNBWrongClock
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: g, severity: warning}
            exp_annotations:
              summary: g keeps getting events whose times it does not believe.
              runbook: docs/runbook.md#streamnbwrongclock

  - name: StreamNBWrongClock is quiet after one burst
    interval: 1m
    input_series:
      - series: stream_nb_doubted_times_total{job="g", instance="a"}
        values: 0x3 20x30
    alert_rule_test:
      - alertname: StreamNBWrongClock
        eval_time: 20m
        exp_alerts: []

  - name: StreamNBCapReached fires when remembered events are dropped
    interval: 1m
    input_series:
      - series: stream_nb_cap_hits_total{job="g", instance="a", part="disk_bytes"}
        values: 0x5 900x5
    alert_rule_test:
      - alertname: StreamNBCapReached
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: g, part: disk_bytes, severity: warning}
            exp_annotations:
              summary: g has reached its cap on disk_bytes.
              runbook: docs/runbook.md#streamnbcapreached

  - name: StreamNBCapReached fires on pruning
    interval: 1m
    input_series:
      - series: stream_nb_cap_hits_total{job="g", instance="a", part="vocabulary"}
        values: 0x5 125000x5
    alert_rule_test:
      - alertname: StreamNBCapReached
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: g, part: vocabulary, severity: warning}
            exp_annotations:
              summary: g has reached its cap on vocabulary.
              runbook: docs/runbook.md#streamnbcapreached

  - name: StreamNBCapReached is quiet for texts cut short
    interval: 1m
    input_series:
      - series: stream_nb_cap_hits_total{job="g", instance="a", part="tokens"}
        values: 0+1x10
      - series: stream_nb_cap_hits_total{job="g", instance="a", part="vocabulary"}
        values: 0x10
    alert_rule_test:
      - alertname: StreamNBCapReached
        eval_time: 8m
        exp_alerts: []

  - name: StreamNBPrecisionLow fires once corrections have overturned half of the labels
    interval: 1m
    input_series:
      - series: stream_nb_correct_predictions_total{job="g", instance="a", class="spam"}
        values: 0+10x70
      - series: stream_nb_scored_predictions_total{job="g", instance="a", class="spam"}
        values: 0+10x70
      - series: stream_nb_scored_labels_total{job="g", instance="a", class="spam"}
        values: 0+10x70
      - series: stream_nb_revisions_total{job="g", instance="a", change="removed", figure="correct", class="spam"}
        values: 0+5x70
      - series: stream_nb_revisions_total{job="g", instance="a", change="removed", figure="predicted", class="spam"}
        values: 0+5x70
      - series: stream_nb_revisions_total{job="g", instance="a", change="removed", figure="support", class="spam"}
        values: 0+5x70
      - series: stream_nb_revisions_total{job="g", instance="a", change="added", figure="predicted", class="spam"}
        values: 0+5x70
      - series: stream_nb_revisions_total{job="g", instance="a", change="added", figure="support", class="ham"}
        values: 0+5x70
      - series: stream_nb_revisions_total{job="g", instance="a", change="added", figure="correct", class="ham"}
        values: 0x70
    alert_rule_test:
      - alertname: StreamNBPrecisionLow
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: g, class: spam, severity: warning}
            exp_annotations:
              summary: Precision for spam was 50% over the last hour.
              runbook: docs/runbook.md#streamnbprecisionlow
    promql_expr_test:
      - expr: round(job_class:stream_nb_recall:ratio_increase1h{class="spam"}, 0.01)
        eval_time: 65m
        exp_samples:
          - {labels: '{job="g", class="spam"}', value: 1}
      - expr: round(job_class:stream_nb_recall:ratio_increase1h{class="ham"}, 0.01)
        eval_time: 65m
        exp_samples:
          - {labels: '{job="g", class="ham"}', value: 0}
      - expr: round(job:stream_nb_accuracy:ratio_increase1h, 0.01)
        eval_time: 65m
        exp_samples:
          - {labels: '{job="g"}', value: 0.5}

  - name: StreamNBRecallLow is quiet once wrong labels have been withdrawn
    interval: 1m
    input_series:
      - series: stream_nb_correct_predictions_total{job="g", instance="a", class="spam"}
        values: 0+5x70
      - series: stream_nb_scored_labels_total{job="g", instance="a", class="spam"}
        values: 0+10x70
      - series: stream_nb_revisions_total{job="g", instance="a", change="removed", figure="support", class="spam"}
        values: 0+5x70
    alert_rule_test:
      - alertname: StreamNBRecallLow
        eval_time: 65m
        exp_alerts: []

  - name: StreamNBJoinMisses fires for each cause, in the words of the log
    interval: 1m
    input_series:
      - series: stream_nb_events_total{job="g", instance="a", kind="unlabelled"}
        values: 0+5x10
      - series: stream_nb_join_misses_total{job="g", instance="a", cause="other_partition"}
        values: 0x5 1x5
      - series: stream_nb_join_misses_total{job="g", instance="a", cause="label_differs"}
        values: 0x5 1x5
      - series: stream_nb_join_misses_total{job="g", instance="a", cause="label_came_first"}
        values: 0x5 1x5
      - series: stream_nb_join_misses_total{job="g", instance="a", cause="id_reused"}
        values: 0x5 1x5
      - series: stream_nb_join_misses_total{job="g", instance="a", cause="events_pushed_out"}
        values: 0x5 1x5
      - series: stream_nb_join_misses_total{job="g", instance="a", cause="labels_pushed_out"}
        values: 0x5 1x5
    alert_rule_test:
      - alertname: StreamNBJoinMisses
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: g, cause: label_differs, severity: warning}
            exp_annotations:
              summary: 'Labels of g miss their events: label_differs.'
              description: >-
                a label has the id of a waiting event but another value for a field, so it was
                learned as a new event; if its input holds only labels, set role = "labels" under
                [inputs.NAME], or if it is an edit, set labels.same_id = "update"
              runbook: docs/runbook.md#streamnbjoinmisses
          - exp_labels: {job: g, cause: label_came_first, severity: warning}
            exp_annotations:
              summary: 'Labels of g miss their events: label_came_first.'
              description: >-
                a label from a source came before its event with other fields beside it, so it was
                learned as an event; set role = "labels" under [inputs.NAME] for its input
              runbook: docs/runbook.md#streamnbjoinmisses
          - exp_labels: {job: g, cause: id_reused, severity: warning}
            exp_annotations:
              summary: 'Labels of g miss their events: id_reused.'
              description: >-
                an id came again with other features, so it was taken for a new event; if it is an
                edit of the old one, set labels.same_id = "update"
              runbook: docs/runbook.md#streamnbjoinmisses
          - exp_labels: {job: g, cause: events_pushed_out, severity: warning}
            exp_annotations:
              summary: 'Labels of g miss their events: events_pushed_out.'
              description: >-
                a share of the events was forgotten for want of room, before their labels came;
                raise labels.max_disk_bytes
              runbook: docs/runbook.md#streamnbjoinmisses
          - exp_labels: {job: g, cause: labels_pushed_out, severity: warning}
            exp_annotations:
              summary: 'Labels of g miss their events: labels_pushed_out.'
              description: >-
                labels that were waiting for their events were forgotten for want of room, and no
                event was pushed out for them; check that their ids match the events', or raise
                labels.max_disk_bytes
              runbook: docs/runbook.md#streamnbjoinmisses

  - name: StreamNBJoinMisses is quiet for an id that is reused now and then
    interval: 1m
    input_series:
      - series: stream_nb_events_total{job="g", instance="a", kind="unlabelled"}
        values: 0+500x10
      - series: stream_nb_join_misses_total{job="g", instance="a", cause="id_reused"}
        values: 0+1x10
      - series: stream_nb_join_misses_total{job="g", instance="a", cause="label_differs"}
        values: 0x10
    alert_rule_test:
      - alertname: StreamNBJoinMisses
        eval_time: 8m
        exp_alerts: []

  - name: StreamNBCorrectionsBurst fires for a known source and for a new one
    interval: 1m
    input_series:
      - series: stream_nb_source_labels_total{job="g", instance="a", source="rules", result="corrected"}
        values: 0+1x90 120+30x5
      - series: stream_nb_source_labels_total{job="g", instance="a", source="script", result="withdrawn"}
        values: _x80 0x11 400x5
    alert_rule_test:
      - alertname: StreamNBCorrectionsBurst
        eval_time: 95m
        exp_alerts:
          - exp_labels: {job: g, source: rules, severity: warning}
            exp_annotations:
              summary: rules changed 160 labels of g in 15 minutes.
              runbook: docs/runbook.md#streamnbcorrectionsburst
          - exp_labels: {job: g, source: script, severity: warning}
            exp_annotations:
              summary: script changed 400 labels of g in 15 minutes.
              runbook: docs/runbook.md#streamnbcorrectionsburst

  - name: StreamNBCorrectionsBurst is quiet for a source that always corrects, and for a few corrections
    interval: 1m
    input_series:
      - series: stream_nb_source_labels_total{job="g", instance="a", source="reviews", result="corrected"}
        values: 0+20x100
      - series: stream_nb_source_labels_total{job="g", instance="a", source="rules", result="corrected"}
        values: 0x90 10x10
    alert_rule_test:
      - alertname: StreamNBCorrectionsBurst
        eval_time: 95m
        exp_alerts: []

  - name: StreamNBCorrectionsBurst is quiet in the first minutes of a group
    interval: 1m
    input_series:
      - series: stream_nb_source_labels_total{job="g", instance="a", source="reviews", result="corrected"}
        values: 0+20x20
    alert_rule_test:
      - alertname: StreamNBCorrectionsBurst
        eval_time: 17m
        exp_alerts: []

  - name: StreamNBSourceDisagrees names the job, and not the people who now and then disagree
    interval: 1m
    input_series:
      - series: stream_nb_source_verdicts_total{job="g", instance="a", source="people", verdict="agreed"}
        values: 0+100x12
      - series: stream_nb_source_verdicts_total{job="g", instance="a", source="people", verdict="disagreed"}
        values: 0+3x12
      - series: stream_nb_source_verdicts_total{job="g", instance="a", source="rules", verdict="agreed"}
        values: 0x9 10x3
      - series: stream_nb_source_verdicts_total{job="g", instance="a", source="rules", verdict="disagreed"}
        values: 0x9 40x3
    alert_rule_test:
      - alertname: StreamNBSourceDisagrees
        eval_time: 9m
        exp_alerts: []
      - alertname: StreamNBSourceDisagrees
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: g, source: rules, severity: warning}
            exp_annotations:
              summary: rules disagrees with 80% of the confident predictions of g.
              runbook: docs/runbook.md#streamnbsourcedisagrees

  - name: StreamNBOnlyMistakes fires once that has lasted
    interval: 1m
    input_series:
      - series: stream_nb_figures_withheld{job="g", instance="a", reason="only_mistakes"}
        values: 1x18
    alert_rule_test:
      - alertname: StreamNBOnlyMistakes
        eval_time: 5m
        exp_alerts: []
      - alertname: StreamNBOnlyMistakes
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: g, severity: info}
            exp_annotations:
              summary: Only wrong predictions of g get labels, so it has no figures.
              runbook: docs/runbook.md#streamnbonlymistakes

  - name: StreamNBFieldVanished fires for a field that was renamed upstream
    interval: 1m
    input_series:
      - series: stream_nb_field_events_total{job="g", instance="a", field="body", state="present"}
        values: 0+10x60 600x20
      - series: stream_nb_field_events_total{job="g", instance="a", field="body", state="missing"}
        values: 0x60 10+10x20
      - series: stream_nb_field_events_total{job="g", instance="a", field="title", state="present"}
        values: 0+10x80
      - series: stream_nb_field_events_total{job="g", instance="a", field="title", state="missing"}
        values: 0x80
    alert_rule_test:
      - alertname: StreamNBFieldVanished
        eval_time: 78m
        exp_alerts:
          - exp_labels: {job: g, field: body, severity: warning}
            exp_annotations:
              summary: body is missing from 100% of the events of g.
              runbook: docs/runbook.md#streamnbfieldvanished

  - name: StreamNBFieldVanished is quiet for a field that was always rare, and for a few events
    interval: 1m
    input_series:
      - series: stream_nb_field_events_total{job="g", instance="a", field="note", state="present"}
        values: 0+1x80
      - series: stream_nb_field_events_total{job="g", instance="a", field="note", state="missing"}
        values: 0+9x80
      - series: stream_nb_field_events_total{job="g", instance="a", field="body", state="present"}
        values: 0+10x60 600x20
      - series: stream_nb_field_events_total{job="g", instance="a", field="body", state="missing"}
        values: 0x60 1+1x20
    alert_rule_test:
      - alertname: StreamNBFieldVanished
        eval_time: 78m
        exp_alerts: []

  - name: StreamNBAccuracyLow fires on a fall, although no class has 100 labels an hour
    interval: 1m
    input_series:
      - series: stream_nb_scored_labels_total{job="g", instance="a", class="a"}
        values: 0+1x190
      - series: stream_nb_correct_predictions_total{job="g", instance="a", class="a"}
        values: 0+0.9x120 108.6+0.6x70
      - series: stream_nb_scored_labels_total{job="g", instance="a", class="b"}
        values: 0+1x190
      - series: stream_nb_correct_predictions_total{job="g", instance="a", class="b"}
        values: 0+0.9x120 108.6+0.6x70
      - series: stream_nb_scored_labels_total{job="g", instance="a", class="c"}
        values: 0+1x190
      - series: stream_nb_correct_predictions_total{job="g", instance="a", class="c"}
        values: 0+0.9x120 108.6+0.6x70
    alert_rule_test:
      - alertname: StreamNBAccuracyLow
        eval_time: 185m
        exp_alerts:
          - exp_labels: {job: g, severity: warning}
            exp_annotations:
              summary: The accuracy of g was 60% over the last hour.
              runbook: docs/runbook.md#streamnbaccuracylow

  - name: StreamNBAccuracyLow fires for a model that was never good
    interval: 1m
    input_series:
      - series: stream_nb_scored_labels_total{job="g", instance="a", class="a"}
        values: 0+10x40
      - series: stream_nb_correct_predictions_total{job="g", instance="a", class="a"}
        values: 0+1x40
    alert_rule_test:
      - alertname: StreamNBAccuracyLow
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: g, severity: warning}
            exp_annotations:
              summary: The accuracy of g was 10% over the last hour.
              runbook: docs/runbook.md#streamnbaccuracylow

  - name: StreamNBAccuracyLow is quiet for a steady 60%
    interval: 1m
    input_series:
      - series: stream_nb_scored_labels_total{job="g", instance="a", class="a"}
        values: 0+10x130
      - series: stream_nb_correct_predictions_total{job="g", instance="a", class="a"}
        values: 0+6x130
    alert_rule_test:
      - alertname: StreamNBAccuracyLow
        eval_time: 125m
        exp_alerts: []

  - name: StreamNBAccuracyLow is quiet with few labels
    interval: 1m
    input_series:
      - series: stream_nb_scored_labels_total{job="g", instance="a", class="a"}
        values: 0+1x70
      - series: stream_nb_correct_predictions_total{job="g", instance="a", class="a"}
        values: 0x70
    alert_rule_test:
      - alertname: StreamNBAccuracyLow
        eval_time: 65m
        exp_alerts: []

  - name: StreamNBPredictionsShifted fires when one class takes all
    interval: 1m
    input_series:
      - series: stream_nb_predictions_total{job="g", instance="a", class="ham"}
        values: 0+10x100 1020+20x60
      - series: stream_nb_predictions_total{job="g", instance="a", class="spam"}
        values: 0+10x100 1000x60
    alert_rule_test:
      - alertname: StreamNBPredictionsShifted
        eval_time: 160m
        exp_alerts:
          - exp_labels: {job: g, severity: warning}
            exp_annotations:
              summary: 50% of the predictions of g have moved to other classes.
              runbook: docs/runbook.md#streamnbpredictionsshifted

  - name: StreamNBPredictionsShifted is quiet when all classes grow alike
    interval: 1m
    input_series:
      - series: stream_nb_predictions_total{job="g", instance="a", class="ham"}
        values: 0+10x100 1050+50x60
      - series: stream_nb_predictions_total{job="g", instance="a", class="spam"}
        values: 0+5x100 525+25x60
    alert_rule_test:
      - alertname: StreamNBPredictionsShifted
        eval_time: 160m
        exp_alerts: []

  - name: Under an audit, quality alerts are quiet where only the reviewed events look bad
    interval: 1m
    input_series:
      - series: stream_nb_audit_chance_ratio{job="g", instance="a"}
        values: 0.1x200
      - series: stream_nb_correct_predictions_total{job="g", instance="a", class="spam"}
        values: 0+4x70
      - series: stream_nb_scored_predictions_total{job="g", instance="a", class="spam"}
        values: 0+10x70
      - series: stream_nb_scored_labels_total{job="g", instance="a", class="spam"}
        values: 0+10x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="precision", class="spam", term="labels"}
        values: 0+10x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="precision", class="spam", result="right", term="weight"}
        values: 0+90x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="precision", class="spam", result="right", term="variance"}
        values: 0+810x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="precision", class="spam", result="wrong", term="weight"}
        values: 0+10x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="precision", class="spam", result="wrong", term="variance"}
        values: 0+90x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="recall", class="spam", term="labels"}
        values: 0+10x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="recall", class="spam", result="right", term="weight"}
        values: 0+90x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="recall", class="spam", result="right", term="variance"}
        values: 0+810x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="recall", class="spam", result="wrong", term="weight"}
        values: 0+10x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="recall", class="spam", result="wrong", term="variance"}
        values: 0+90x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="accuracy", term="labels"}
        values: 0+10x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="accuracy", result="right", term="weight"}
        values: 0+90x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="accuracy", result="right", term="variance"}
        values: 0+810x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="accuracy", result="wrong", term="weight"}
        values: 0+10x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="accuracy", result="wrong", term="variance"}
        values: 0+90x70
    alert_rule_test:
      - alertname: StreamNBPrecisionLow
        eval_time: 65m
        exp_alerts: []
      - alertname: StreamNBRecallLow
        eval_time: 65m
        exp_alerts: []
      - alertname: StreamNBAccuracyLow
        eval_time: 65m
        exp_alerts: []

  - name: Under an audit, quality alerts fire on the estimates
    interval: 1m
    input_series:
      - series: stream_nb_audit_chance_ratio{job="g", instance="a"}
        values: 0.1x200
      - series: stream_nb_correct_predictions_total{job="g", instance="a", class="spam"}
        values: 0+10x70
      - series: stream_nb_scored_predictions_total{job="g", instance="a", class="spam"}
        values: 0+10x70
      - series: stream_nb_scored_labels_total{job="g", instance="a", class="spam"}
        values: 0+10x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="precision", class="spam", term="labels"}
        values: 0+4x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="precision", class="spam", result="right", term="weight"}
        values: 0+10x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="precision", class="spam", result="right", term="variance"}
        values: 0+90x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="precision", class="spam", result="wrong", term="weight"}
        values: 0+30x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="precision", class="spam", result="wrong", term="variance"}
        values: 0+270x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="recall", class="spam", term="labels"}
        values: 0+4x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="recall", class="spam", result="right", term="weight"}
        values: 0+10x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="recall", class="spam", result="right", term="variance"}
        values: 0+90x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="recall", class="spam", result="wrong", term="weight"}
        values: 0+30x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="recall", class="spam", result="wrong", term="variance"}
        values: 0+270x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="accuracy", term="labels"}
        values: 0+4x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="accuracy", result="right", term="weight"}
        values: 0+10x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="accuracy", result="right", term="variance"}
        values: 0+90x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="accuracy", result="wrong", term="weight"}
        values: 0+30x70
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="accuracy", result="wrong", term="variance"}
        values: 0+270x70
    alert_rule_test:
      - alertname: StreamNBPrecisionLow
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: g, class: spam, severity: warning}
            exp_annotations:
              summary: Precision for spam was 25% over the last hour.
              runbook: docs/runbook.md#streamnbprecisionlow
      - alertname: StreamNBRecallLow
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: g, class: spam, severity: warning}
            exp_annotations:
              summary: Recall for spam was 25% over the last hour.
              runbook: docs/runbook.md#streamnbrecalllow
      - alertname: StreamNBAccuracyLow
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: g, severity: warning}
            exp_annotations:
              summary: The accuracy of g was 25% over the last hour.
              runbook: docs/runbook.md#streamnbaccuracylow

  - name: StreamNBAccuracyLow fires when the estimate falls from 1 to 0.75
    interval: 1m
    input_series:
      - series: stream_nb_audit_chance_ratio{job="g", instance="a"}
        values: 0.1x200
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="accuracy", term="labels"}
        values: 0+20x200
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="accuracy", result="right", term="weight"}
        values: 0+200x100 20150+150x100
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="accuracy", result="right", term="variance"}
        values: 0+1800x100 181350+1350x100
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="accuracy", result="wrong", term="weight"}
        values: 0x100 50+50x100
      - series: stream_nb_audit_sums_total{job="g", instance="a", change="added", figure="accuracy", result="wrong", term="variance"}
        values: 0x100 450+450x100
    alert_rule_test:
      - alertname: StreamNBAccuracyLow
        eval_time: 100m
        exp_alerts: []
      - alertname: StreamNBAccuracyLow
        eval_time: 175m
        exp_alerts:
          - exp_labels: {job: g, severity: warning}
            exp_annotations:
              summary: The accuracy of g was 75% over the last hour.
              runbook: docs/runbook.md#streamnbaccuracylow

  - name: StreamNBAuditLabelsMissing fires when half come
    interval: 1m
    input_series:
      - series: stream_nb_audit_labels_total{job="g", instance="a", state="requested"}
        values: 0+10x70
      - series: stream_nb_audit_labels_total{job="g", instance="a", state="arrived"}
        values: 0+5x70
    alert_rule_test:
      - alertname: StreamNBAuditLabelsMissing
        eval_time: 70m
        exp_alerts:
          - exp_labels: {job: g, severity: warning}
            exp_annotations:
              summary: Only 50% of the labels that g asked for have come.
              runbook: docs/runbook.md#streamnbauditlabelsmissing

  - name: StreamNBAuditLabelsMissing is quiet when they come ten minutes late
    interval: 1m
    input_series:
      - series: stream_nb_audit_labels_total{job="g", instance="a", state="requested"}
        values: 0+10x90
      - series: stream_nb_audit_labels_total{job="g", instance="a", state="arrived"}
        values: 0x10 10+10x80
    alert_rule_test:
      - alertname: StreamNBAuditLabelsMissing
        eval_time: 90m
        exp_alerts: []
