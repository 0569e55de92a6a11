apiVersion: apps/v1
kind: Deployment
metadata:
  name: fourfold
spec:
  template:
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
        - name: fourfold
          image: fourfold
          args:
            - serve
            - --listen=0.0.0.0:50051
            - --http=0.0.0.0:9464
            - --monitors=/etc/fourfold/monitors/monitors.yaml
            - --tokens-file=/etc/fourfold/tokens/tokens
            - --tls-cert=/etc/fourfold/tls/tls.crt
            - --tls-key=/etc/fourfold/tls/tls.key
            - --log-format=json
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 4
          resources:
            requests: {cpu: "1", memory: 768Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: monitors, mountPath: /etc/fourfold/monitors, readOnly: true}
            - {name: tokens, mountPath: /etc/fourfold/tokens, readOnly: true}
            - {name: tls, mountPath: /etc/fourfold/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: monitors
          configMap: {name: fourfold-monitors}
        - name: tokens
          secret: {secretName: fourfold-tokens, defaultMode: 0440}
        - name: tls
          secret: {secretName: fourfold-tls, defaultMode: 0440}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
