apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stream-nb-review
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: stream-nb-review
  policyTypes: [Ingress]
  ingress:
    # Pods with this label, in any namespace. Give it to your ingress controller.
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels:
              stream-nb-client: "true"
      ports:
        - port: http
