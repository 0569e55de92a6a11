# Consumers of one topic, beside ../sqlite or ../postgres. Copy the folder for each further topic.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fourfold
labels:
  - pairs:
      app.kubernetes.io/name: fourfold-consumer
      app.kubernetes.io/instance: fraud-predictions
    includeSelectors: true
resources:
  - deployment.yaml
  - pod-monitor.yaml  # Needs the Prometheus Operator; leave it out without one.
images:
  - name: fourfold
    newTag: 0.2.0
