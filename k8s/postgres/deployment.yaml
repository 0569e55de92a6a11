apiVersion: apps/v1
kind: Deployment
metadata:
  name: fourfold
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: fourfold
      containers:
        - name: fourfold
          env:
            - name: FOURFOLD_STORE
              valueFrom:
                secretKeyRef: {name: fourfold-postgres, key: url}
          lifecycle:
            preStop:
              sleep: {seconds: 5}  # Until the Service has stopped sending new connections here.
