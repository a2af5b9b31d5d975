# Needs a Secret named `neurond`; docs/deploying.md has the command.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [api.yaml, worker.yaml]
labels:
  - pairs: {app.kubernetes.io/name: neurond}
    includeSelectors: true
images:
  - {name: neurond, newTag: 0.1.0}
configMapGenerator:
  - name: neurond
    literals:
      - NEUROND_BLOB_URL=s3://neurond
      - AWS_REGION=us-east-1
      - NEUROND_LOG_FORMAT=json
patches:
  - path: node.yaml
    target: {kind: Deployment}
