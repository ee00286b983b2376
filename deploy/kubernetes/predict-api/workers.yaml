apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stream-nb
spec:
  template:
    spec:
      containers:
        - name: worker
          env:
            - {name: STREAM_NB_API__HOST, value: 0.0.0.0}
            - {name: STREAM_NB_API__PORT, value: "8080"}
            - {name: STREAM_NB_API__TOKEN_FILE, value: /run/secrets/stream-nb/api-token}
          ports:
            - name: api
              containerPort: 8080
          # Requests are answered from a second copy of the model.
          resources:
            requests: {memory: 2560Mi}
            limits: {memory: 2560Mi}
