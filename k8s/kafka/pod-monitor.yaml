apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fourfold-fraud-predictions
  labels:
    release: kube-prometheus-stack
spec:
  selector:
    matchLabels:
      app.kubernetes.io/instance: fraud-predictions
  podMetricsEndpoints:
    - port: http
