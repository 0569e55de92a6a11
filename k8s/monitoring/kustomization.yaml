apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - service-monitor.yaml
  - alerts.yaml
configMapGenerator:
  - name: fourfold-grafana
    files:
      - fourfold.json=grafana.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
