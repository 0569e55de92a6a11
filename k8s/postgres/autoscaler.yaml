apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: fourfold
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: fourfold}
  minReplicas: 3
  maxReplicas: 10  # Each takes up to 8 of PostgreSQL's connections, 100 by default.
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    # Load reaches a new replica only as clients reconnect, every 300 s.
    scaleUp:
      policies:
        - {type: Pods, value: 2, periodSeconds: 300}
