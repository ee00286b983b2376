# The review page. Its label differs from the workers', so that nothing of theirs selects it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-nb-review
  labels:
    app.kubernetes.io/name: stream-nb-review
spec:
  # Two servers would give the same event to two reviewers, even during an update.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: stream-nb-review
  template:
    metadata:
      labels:
        app.kubernetes.io/name: stream-nb-review
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: review
          image: stream-nb
          # args and not command, which would skip the image's entry point.
          args: [stream-nb, review, -c, /etc/stream-nb/stream-nb.toml]
          env:
            - {name: STREAM_NB_REVIEW__HOST, value: 0.0.0.0}
            - {name: STREAM_NB_REVIEW__TOKEN_FILE, value: /run/secrets/stream-nb/review-token}
            # The image's own folder is on a volume that only the workers have.
            - {name: STREAM_NB_WORKER__DIRECTORY, value: /tmp/cache}
          ports:
            - name: http
              containerPort: 8081
          # /livez answers while the queue is read, so only readiness waits for that.
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # It holds the model, as a worker does.
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/stream-nb, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/stream-nb, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: stream-nb}
        - name: secrets
          secret: {secretName: stream-nb}
        - name: tmp
          emptyDir: {sizeLimit: 4Gi}
