# kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - stateful-set.yaml
  - service.yaml
  - network-policy.yaml
  - disruption-budget.yaml

# The name gets a hash of the content, so a changed config rolls the workers.
configMapGenerator:
  - name: stream-nb
    files: [stream-nb.toml]

# Where you pushed the image.
images:
  - name: stream-nb
    newName: registry.example.org/stream-nb
    newTag: 0.3.0

# components:
#   - pod-monitor   # needs the Prometheus Operator
#   - predict-api   # needs the key api-token in the Secret stream-nb
#   - review        # needs the key review-token in the Secret stream-nb
#   - scale-on-lag  # needs KEDA
