apiVersion: apps/v1
kind: Deployment
metadata:
  name: fourfold
spec:
  replicas: 1
  strategy:
    type: Recreate  # A SQLite file has one server. Clients hold their rows meanwhile.
  template:
    spec:
      containers:
        - name: fourfold
          env:
            - {name: FOURFOLD_STORE, value: /data/fourfold.db}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: fourfold}
