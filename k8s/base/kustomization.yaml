# What both deployments share. Apply ../sqlite or ../postgres.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs:
      app.kubernetes.io/name: fourfold
    includeSelectors: true
resources:
  - deployment.yaml
  - service.yaml
  - network-policy.yaml
# The name carries a hash of the file, so a change to it restarts the pods.
configMapGenerator:
  - name: fourfold-monitors
    files:
      - monitors.yaml
