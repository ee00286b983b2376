# A job is one group of workers. Ratios sum over the workers first, and then divide.
# "> 0.5" on a divisor leaves a ratio without support absent, also where a label and its withdrawal
# do not cancel exactly. Ratios are clamped, as an hour may hold a correction of an older label.
groups:
  - name: stream-nb-quality
    rules:
      # Standing labels: each event's first label, and what corrections and withdrawals changed.
      - record: job_class:stream_nb_correct_predictions:increase1h
        expr: |
          sum by (job, class) (
            increase(stream_nb_correct_predictions_total[1h])
            or increase(stream_nb_revisions_total{change="added", figure="correct"}[1h])
            or -increase(stream_nb_revisions_total{change="removed", figure="correct"}[1h])
          ) unless on (job) stream_nb_figures_withheld{reason!="no_sample"} == 1
      - record: job_class:stream_nb_scored_predictions:increase1h
        expr: |
          sum by (job, class) (
            increase(stream_nb_scored_predictions_total[1h])
            or increase(stream_nb_revisions_total{change="added", figure="predicted"}[1h])
            or -increase(stream_nb_revisions_total{change="removed", figure="predicted"}[1h])
          ) unless on (job) stream_nb_figures_withheld{reason!="no_sample"} == 1
      - record: job_class:stream_nb_scored_labels:increase1h
        expr: |
          sum by (job, class) (
            increase(stream_nb_scored_labels_total[1h])
            or increase(stream_nb_revisions_total{change="added", figure="support"}[1h])
            or -increase(stream_nb_revisions_total{change="removed", figure="support"}[1h])
          ) unless on (job) stream_nb_figures_withheld{reason!="no_sample"} == 1
      - record: job_class:stream_nb_precision:ratio_increase1h
        expr: |
          clamp(
            job_class:stream_nb_correct_predictions:increase1h
            / (job_class:stream_nb_scored_predictions:increase1h > 0.5), 0, 1
          )
      - record: job_class:stream_nb_recall:ratio_increase1h
        expr: |
          clamp(
            job_class:stream_nb_correct_predictions:increase1h
            / (job_class:stream_nb_scored_labels:increase1h > 0.5), 0, 1
          )
      - record: job:stream_nb_correct_predictions:increase1h
        expr: sum by (job) (job_class:stream_nb_correct_predictions:increase1h)
      - record: job:stream_nb_scored_labels:increase1h
        expr: sum by (job) (job_class:stream_nb_scored_labels:increase1h)
      - record: job:stream_nb_accuracy:ratio_increase1h
        expr: |
          clamp(
            job:stream_nb_correct_predictions:increase1h
            / (job:stream_nb_scored_labels:increase1h > 0.5), 0, 1
          )

  # Under [audit]: each figure by inverse probability, with its 95% interval. The arithmetic is that
  # of stream_nb/metrics/estimates.py. 3.8416 is the square of 1.96.
  - name: stream-nb-audit
    rules:
      - record: job_figure:stream_nb_audit_sums:increase1h
        expr: |
          clamp_min(sum by (job, figure, class, action, result, term) (
            increase(stream_nb_audit_sums_total{change="added"}[1h])
            or -increase(stream_nb_audit_sums_total{change="removed"}[1h])
          ), 0)
      - record: job_figure:stream_nb_audit:weight
        expr: sum without (term) (job_figure:stream_nb_audit_sums:increase1h{term="weight"})
      - record: job_figure:stream_nb_audit:spread
        expr: 3.8416 * sum without (term) (job_figure:stream_nb_audit_sums:increase1h{term="variance"})
      # Over the hour, so that a failed scrape does not look like the end of the audit.
      - record: job_action:stream_nb_audit_chance:min1h
        expr: min by (job, action) (min_over_time(stream_nb_audit_chance_ratio[1h]))
      # The room for predictions that the sample has missed. Absent where none is ever drawn.
      - record: job_action:stream_nb_audit:unseen
        expr: 3.8416 / 2 * (1 / (job_action:stream_nb_audit_chance:min1h > 0) - 1)
      - record: job_figure:stream_nb_audit:most
        expr: |
          job_figure:stream_nb_audit:weight
          + sqrt(job_figure:stream_nb_audit:spread + on (job, action) group_left job_action:stream_nb_audit:unseen ^ 2)
          + on (job, action) group_left job_action:stream_nb_audit:unseen
      - record: job_figure:stream_nb_audit:lean
        expr: job_figure:stream_nb_audit:spread / 2 / clamp_min(job_figure:stream_nb_audit:weight, 1e-9)
      - record: job_figure:stream_nb_audit:least
        expr: |
          job_figure:stream_nb_audit:weight + job_figure:stream_nb_audit:lean
          - sqrt(job_figure:stream_nb_audit:lean ^ 2 + job_figure:stream_nb_audit:spread)
      - record: job_figure:stream_nb_estimate:value
        expr: |
          job_figure:stream_nb_audit:weight{result="right"}
          / ignoring (result) (sum without (result) (job_figure:stream_nb_audit:weight) > 0)
          and ignoring (term) job_figure:stream_nb_audit_sums:increase1h{term="labels"} >= 10
          and on (job, action) job_action:stream_nb_audit:unseen
      - record: job_figure:stream_nb_estimate:low
        expr: |
          clamp(job_figure:stream_nb_estimate:value - sqrt(
            (job_figure:stream_nb_estimate:value - 1 / (1 + (
              job_figure:stream_nb_audit:weight{result="wrong"}
              / ignoring (result) job_figure:stream_nb_audit:least{result="right"}
            ))) ^ 2
            + (job_figure:stream_nb_estimate:value - 1 / (1 + (
              job_figure:stream_nb_audit:most{result="wrong"}
              / ignoring (result) job_figure:stream_nb_audit:weight{result="right"}
            ))) ^ 2
          ), 0, 1)
      - record: job_figure:stream_nb_estimate:high
        expr: |
          clamp(job_figure:stream_nb_estimate:value + sqrt(
            (job_figure:stream_nb_estimate:value - 1 / (1 + (
              job_figure:stream_nb_audit:weight{result="wrong"}
              / ignoring (result) job_figure:stream_nb_audit:most{result="right"}
            ))) ^ 2
            + (job_figure:stream_nb_estimate:value - 1 / (1 + (
              job_figure:stream_nb_audit:least{result="wrong"}
              / ignoring (result) job_figure:stream_nb_audit:weight{result="right"}
            ))) ^ 2
          ), 0, 1)

  - name: stream-nb-flow
    rules:
      - record: job:stream_nb_workers:count
        expr: count by (job) (stream_nb_ready)
      - record: job:stream_nb_disk_used:max_ratio
        expr: |
          max by (job) (
            stream_nb_state_size{part="disk_bytes"} / (stream_nb_state_cap{part="disk_bytes"} > 0)
          )
      - record: job:stream_nb_lag_records:sum
        expr: sum by (job) (stream_nb_lag_records)
      - record: job:stream_nb_waiting_labels:sum
        expr: sum by (job) (stream_nb_waiting_labels)
      - record: job:stream_nb_labels:increase1h
        expr: sum by (job) (increase(stream_nb_events_total{kind=~"labelled|label"}[1h]))
      - record: job_source:stream_nb_corrections:increase15m
        expr: |
          sum by (job, source) (
            increase(stream_nb_source_labels_total{result=~"corrected|withdrawn"}[15m])
          )
      - record: job_source:stream_nb_verdicts:increase1h
        expr: sum by (job, source) (increase(stream_nb_source_verdicts_total[1h]))
      - record: job_source:stream_nb_disagreed:increase1h
        expr: sum by (job, source) (increase(stream_nb_source_verdicts_total{verdict="disagreed"}[1h]))
      - record: job_source:stream_nb_verdicts:increase1d
        expr: sum by (job, source) (increase(stream_nb_source_verdicts_total[1d]))
      - record: job_source:stream_nb_disagreed:increase1d
        expr: sum by (job, source) (increase(stream_nb_source_verdicts_total{verdict="disagreed"}[1d]))
      - record: job_field:stream_nb_field_events:increase15m
        expr: sum by (job, field) (increase(stream_nb_field_events_total[15m]))
      - record: job_field:stream_nb_field_missing:increase15m
        expr: sum by (job, field) (increase(stream_nb_field_events_total{state="missing"}[15m]))
      - record: job_class:stream_nb_predictions:increase1h
        expr: sum by (job, class) (increase(stream_nb_predictions_total[1h]))

  # What is usual: the day before the last hour, weighted by traffic.
  - name: stream-nb-usual
    interval: 1m
    rules:
      - record: job:stream_nb_accuracy:usual
        expr: |
          sum_over_time(job:stream_nb_correct_predictions:increase1h[1d] offset 1h)
          / sum_over_time(job:stream_nb_scored_labels:increase1h[1d] offset 1h)
          and max_over_time(job:stream_nb_scored_labels:increase1h[1d] offset 1h) >= 100
      - record: job:stream_nb_estimated_accuracy:usual
        expr: sum by (job) (avg_over_time(job_figure:stream_nb_estimate:value{figure="accuracy"}[1d] offset 1h))
      - record: job_class:stream_nb_predictions_share:usual
        expr: |
          sum_over_time(job_class:stream_nb_predictions:increase1h[1d] offset 1h)
          / on (job) group_left
          sum by (job) (sum_over_time(job_class:stream_nb_predictions:increase1h[1d] offset 1h))
          and on (job)
          sum by (job) (max_over_time(job_class:stream_nb_predictions:increase1h[1d] offset 1h)) >= 500
      # For these two, the day before the last 15 minutes.
      - record: job_source:stream_nb_corrections:usual
        expr: avg_over_time(job_source:stream_nb_corrections:increase15m[1d] offset 15m)
      - record: job_field:stream_nb_field_missing_ratio:usual
        expr: |
          sum_over_time(job_field:stream_nb_field_missing:increase15m[1d] offset 15m)
          / sum_over_time(job_field:stream_nb_field_events:increase15m[1d] offset 15m)
          and max_over_time(job_field:stream_nb_field_events:increase15m[1d] offset 15m) >= 50
