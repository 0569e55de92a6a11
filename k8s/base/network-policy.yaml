apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fourfold
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: fourfold
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector: {}
          podSelector:
            matchExpressions:
              - {key: fourfold-client, operator: In, values: ["true"]}
      ports:
        - {port: grpc}
        - {port: http}
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - {port: http}
