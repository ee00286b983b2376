# The state is in Kafka. Each pod's volume is a cache of it, which makes a restart fast.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stream-nb
  labels:
    app.kubernetes.io/name: stream-nb
spec:
  replicas: 2
  serviceName: stream-nb
  # A restore without the cache can take minutes, and other pods need not wait for it.
  podManagementPolicy: Parallel
  # The cache holds events, which should not outlive their worker.
  persistentVolumeClaimRetentionPolicy:
    whenDeleted: Delete
    whenScaled: Delete
  selector:
    matchLabels:
      app.kubernetes.io/name: stream-nb
  template:
    metadata:
      labels:
        app.kubernetes.io/name: stream-nb
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # A stop takes seconds. This leaves room for a commit that has to time out.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        # The image's group, so that the worker can write to its volume.
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: stream-nb
      containers:
        - name: worker
          image: stream-nb
          # args and not command, which would skip the image's entry point.
          args: [stream-nb, run, -c, /etc/stream-nb/stream-nb.toml]
          env:
            # Kafka hands out partitions in the order of the client ids, so a pod that comes back
            # gets the partitions that its volume holds.
            - name: STREAM_NB_KAFKA__OPTIONS__CLIENT_ID
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - name: metrics
              containerPort: 9464
          # /livez answers during a restore, so only readiness waits for a long one.
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          # A worker uses one core at most. A CPU limit would only add latency.
          # After a change to stream-nb.toml, set the memory to what `stream-nb check` reports.
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          # The worker's last words say why it refused to go on.
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/stream-nb, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/stream-nb, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: cache, mountPath: /var/lib/stream-nb}
      volumes:
        - name: config
          configMap: {name: stream-nb}
        - name: secrets
          secret: {secretName: stream-nb, optional: true}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        # Above labels.max_disk_bytes, since one worker may have to take all the partitions.
        resources:
          requests: {storage: 64Gi}
