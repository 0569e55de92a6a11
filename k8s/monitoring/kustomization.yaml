apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  # kube-prometheus-stack reads only what has this label, with the name of its own Helm release.
  - pairs:
      release: kube-prometheus-stack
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
