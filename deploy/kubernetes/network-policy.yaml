# Outgoing connections stay open, since only you know where Kafka and its login service are.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stream-nb
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: stream-nb
  policyTypes: [Ingress]
  ingress:
    # The metrics have no login, and name your classes. Probes need no rule.
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring  # where Prometheus runs
      ports:
        - port: metrics
