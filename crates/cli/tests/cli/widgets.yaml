apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: widgets.cli.example
spec:
  group: cli.example
  scope: Namespaced
  names: {plural: widgets, kind: Widget, shortNames: [wd]}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: cli.example/v1
kind: Widget
metadata:
  name: small
spec: {ratio: 0.30000000000000004, count: 9007199254740993, parts: [], extra: {}}
