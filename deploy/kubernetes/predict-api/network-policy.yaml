apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stream-nb-api
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: stream-nb
  policyTypes: [Ingress]
  ingress:
    # Pods with this label, in any namespace. They still need the token.
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels:
              stream-nb-client: "true"
      ports:
        - port: api
