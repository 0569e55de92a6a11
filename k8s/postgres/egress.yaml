apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fourfold-postgres
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: fourfold
  policyTypes: [Egress]
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    - ports:  # Add a `to` with your database's address.
        - {port: 5432, protocol: TCP}
