apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - scaled-object.yaml

# Otherwise every apply would reset the number of workers.
patches:
  - target: {kind: StatefulSet, name: stream-nb}
    patch: |
      - {op: remove, path: /spec/replicas}
