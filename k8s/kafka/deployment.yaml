apiVersion: apps/v1
kind: Deployment
metadata:
  name: fourfold-fraud-predictions
spec:
  replicas: 2  # More than the topic has partitions would idle.
  template:
    metadata:
      labels:
        fourfold-client: "true"  # The server's network policy lets these in.
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # They would add FOURFOLD_* variables of their own.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: consumer
          image: fourfold
          args:
            - consume
            - fraud
            - --topic=fraud-predictions
            - --kafka-config=/etc/fourfold/kafka/kafka.properties
            - --server=fourfold.fourfold.svc:50051
            - --tls-ca=/etc/fourfold/tls/ca.crt
            - --http=0.0.0.0:9465
          env:
            - name: FOURFOLD_TOKEN
              valueFrom:
                secretKeyRef: {name: fourfold-consumer, key: token}
          ports:
            - {name: http, containerPort: 9465}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: kafka, mountPath: /etc/fourfold/kafka, readOnly: true}
            - {name: tls, mountPath: /etc/fourfold/tls, readOnly: true}
      volumes:
        - name: kafka
          secret: {secretName: fourfold-kafka, defaultMode: 0440}
        - name: tls
          secret:
            secretName: fourfold-tls
            items: [{key: ca.crt, path: ca.crt}]  # Not the server's private key.
