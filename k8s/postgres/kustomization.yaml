# Three or more replicas on one PostgreSQL database.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fourfold
resources:
  - ../base
  - ../monitoring  # Needs the Prometheus Operator; leave it out without one.
  - autoscaler.yaml
  - disruption-budget.yaml
  - egress.yaml
patches:
  - path: deployment.yaml
images:
  - name: fourfold
    newTag: 0.2.0
