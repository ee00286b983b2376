apiVersion: v1
kind: Service
metadata:
  name: stream-nb-review
spec:
  selector:
    app.kubernetes.io/name: stream-nb-review
  ports:
    - {name: http, port: 8081, targetPort: http}
