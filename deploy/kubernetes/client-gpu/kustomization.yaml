# Name your image here: kustomize edit set image fedforget-client-cuda=IMAGE
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../client]
patches:
  - target: {kind: StatefulSet}
    # A renaming of the image would miss it once ../client has named its own.
    patch: |-
      - {op: replace, path: /spec/template/spec/containers/0/image, value: "fedforget-client-cuda:0.3.0"}
      - {op: add, path: /spec/template/spec/containers/0/resources/limits, value: {nvidia.com/gpu: 1}}
