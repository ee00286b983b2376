# The job is named NAMESPACE/stream-nb, so groups in different namespaces stay apart.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: stream-nb
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: stream-nb
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
