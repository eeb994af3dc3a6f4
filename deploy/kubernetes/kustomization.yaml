# echo "SHARDFIT_TOKEN=$(openssl rand -hex 16)" > token.env && kubectl apply -k .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [datasplit.yaml, aggregator.yaml, worker.yaml]
labels:
  - pairs: {app.kubernetes.io/name: shardfit}
    includeSelectors: true
images:
  - {name: shardfit, newName: shardfit, newTag: local}  # where you pushed the Dockerfile's image
replicas:
  - {name: shardfit-worker, count: 3}
secretGenerator:
  - {name: shardfit, envs: [token.env]}
patches:
  - {path: pod.yaml, target: {kind: StatefulSet|Deployment}}
