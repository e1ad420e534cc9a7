apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: databases.lookout.example
spec:
  group: lookout.example
  names: {kind: Database, plural: databases}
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
              properties:
                version: {type: string, default: "17"}
                tlsFrom: {type: string}
                backupTo: {type: string}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
