# Copy the client's kit to ./kit first. Its data is the volume claim fedforget-data.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [statefulset.yaml]
secretGenerator:
  - name: fedforget-client-kit
    files: [kit/kit.json, kit/ca.crt, kit/node.key, kit/masking.key, kit/profile.json, kit/receipts.pub]
