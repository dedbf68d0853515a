# Copy the server's kit to ./kit first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [statefulset.yaml, service.yaml]
configMapGenerator:
  - {name: fedforget-settings, files: [settings.toml]}
secretGenerator:
  - name: fedforget-server-kit
    options: {disableNameSuffixHash: true} # so that a change of clients needs no restart
    files:
      - kit/kit.json
      - kit/parties.json
      - kit/roster.json
      - kit/ca.crt
      - kit/server.crt
      - kit/server.key
      - kit/receipts.key
      - kit/receipts.pub
