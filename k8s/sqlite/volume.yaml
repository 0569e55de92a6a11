# Use block storage: SQLite's log does not work on a network file system.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fourfold
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
