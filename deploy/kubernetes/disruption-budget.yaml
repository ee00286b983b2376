apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-nb
spec:
  maxUnavailable: 1
  # Workers are not ready while Kafka is down, which should not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: stream-nb
