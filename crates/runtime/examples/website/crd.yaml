apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: websites.lookout.example
spec:
  group: lookout.example
  names: {kind: Website, plural: websites}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [content]
              properties:
                content: {type: string}
                replicas: {type: integer, format: int32, minimum: 0, default: 1}
                exposed: {type: boolean, default: false}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
