apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: stream-nb
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: StatefulSet
    name: stream-nb
  minReplicaCount: 1
  # KEDA also stops at the number of partitions.
  maxReplicaCount: 6
  advanced:
    horizontalPodAutoscalerConfig:
      # Each change costs a rebalance and a restore, which add lag themselves.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 120
          policies: [{type: Pods, value: 1, periodSeconds: 120}]
        scaleDown:
          stabilizationWindowSeconds: 900
          policies: [{type: Pods, value: 1, periodSeconds: 300}]
  triggers:
    - type: kafka
      # As in stream-nb.toml, but KEDA resolves the name from its own namespace.
      metadata:
        bootstrapServers: kafka.default.svc:9092
        consumerGroup: stream-nb
        topic: events
        lagThreshold: "10000"
        offsetResetPolicy: earliest
