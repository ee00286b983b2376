# A StatefulSet names its pods under a headless Service.
apiVersion: v1
kind: Service
metadata:
  name: stream-nb
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: stream-nb
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
