# The server with Envoy in its pod, behind the Service ibex-gateway, sized for a small cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../kubernetes
  - kubernetes/service.yaml
  - kubernetes/journal.yaml
patches:
  - path: kubernetes/deployment.yaml
  - path: kubernetes/autoscaler.yaml
configMapGenerator:
  - name: ibex-context-envoy
    files: [envoy.yaml]
  - name: ibex-context-routes
    files: [routes.toml]
    options:
      disableNameSuffixHash: true # so that a change is read in place, with no restart
