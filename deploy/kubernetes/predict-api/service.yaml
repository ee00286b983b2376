apiVersion: v1
kind: Service
metadata:
  name: stream-nb-api
spec:
  selector:
    app.kubernetes.io/name: stream-nb
  ports:
    - {name: api, port: 8080, targetPort: api}
