# It is headless, so that a scraper finds each worker. The StatefulSet names its pods under it too.
apiVersion: v1
kind: Service
metadata:
  name: stream-nb
  labels:
    app.kubernetes.io/name: stream-nb
spec:
  clusterIP: None
  # A worker that is restoring, or has lost Kafka, should be scraped too.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: stream-nb
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
