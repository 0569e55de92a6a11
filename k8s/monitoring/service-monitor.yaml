apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: fourfold
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fourfold
  endpoints:
    - port: http
      path: /metrics
      scheme: https
      interval: 60s
      scrapeTimeout: 30s
      authorization:
        credentials: {name: fourfold-tokens, key: prometheus}
      tlsConfig:
        serverName: fourfold.fourfold.svc
        ca:
          secret: {name: fourfold-tls, key: ca.crt}
