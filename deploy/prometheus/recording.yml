# A job is one group of workers. Ratios sum over the workers first, and then divide.
# "> 0" on a divisor leaves a ratio without support absent instead of NaN.
groups:
  - name: stream-nb-quality
    rules:
      - record: job_class:stream_nb_correct_predictions:increase1h
        expr: sum by (job, class) (increase(stream_nb_correct_predictions_total[1h]))
      - record: job_class:stream_nb_scored_predictions:increase1h
        expr: sum by (job, class) (increase(stream_nb_scored_predictions_total[1h]))
      - record: job_class:stream_nb_scored_labels:increase1h
        expr: sum by (job, class) (increase(stream_nb_scored_labels_total[1h]))
      - record: job_class:stream_nb_precision:ratio_increase1h
        expr: |
          job_class:stream_nb_correct_predictions:increase1h
          / (job_class:stream_nb_scored_predictions:increase1h > 0)
      - record: job_class:stream_nb_recall:ratio_increase1h
        expr: |
          job_class:stream_nb_correct_predictions:increase1h
          / (job_class:stream_nb_scored_labels:increase1h > 0)

  - name: stream-nb-flow
    rules:
      - record: job:stream_nb_workers:count
        expr: count by (job) (stream_nb_ready)
      - record: job:stream_nb_lag_records:sum
        expr: sum by (job) (stream_nb_lag_records)
      - record: job:stream_nb_waiting_labels:sum
        expr: sum by (job) (stream_nb_waiting_labels)
      - record: job:stream_nb_labels:increase1h
        expr: sum by (job) (increase(stream_nb_events_total{kind=~"labelled|label"}[1h]))
