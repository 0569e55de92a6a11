apiVersion: v1
kind: Service
metadata:
  name: fourfold
spec:
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: http, port: 9464, targetPort: http}
