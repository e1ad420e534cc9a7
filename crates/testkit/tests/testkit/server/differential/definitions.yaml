- metadata: {name: widgets.example.com}
  spec:
    group: example.com
    scope: Namespaced
    names: {kind: Widget, plural: widgets, shortNames: [wd]}
    versions:
    - name: v1
      served: true
      storage: true
      selectableFields: [{jsonPath: .spec.color}]
      subresources: &subresources
        status: {}
        scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas, labelSelectorPath: .status.selector}
      schema: &schema
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [size]
              properties:
                size: {type: integer, minimum: 1, maximum: 10}
                replicas: {type: integer, default: 1}
                color: {type: string, enum: [red, blue], default: red}
                code: {type: string, pattern: "^[a-z]+$", maxLength: 5}
                note: {type: string, nullable: true}
                limit: {x-kubernetes-int-or-string: true}
                order: {type: array, items: {type: string}}
                tags: {type: array, items: {type: string}, x-kubernetes-list-type: set}
                settings: {type: object, additionalProperties: {type: string}}
                whole: {type: object, additionalProperties: {type: string}, x-kubernetes-map-type: atomic}
                free: {type: object, x-kubernetes-preserve-unknown-fields: true}
                nested:
                  type: object
                  properties:
                    depth: {type: integer, default: 3}
                    label: {type: string}
                parts:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      weight: {type: integer, default: 5}
                      shape: {type: string}
            status:
              type: object
              properties:
                replicas: {type: integer}
                selector: {type: string}
                phase: {type: string, enum: [Up, Down]}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type]
                    properties:
                      type: {type: string}
                      status: {type: string}
    - name: v2
      served: true
      storage: false
      selectableFields: [{jsonPath: .spec.color}]
      subresources: *subresources
      schema: *schema
- metadata: {name: gadgets.example.com}
  spec:
    group: example.com
    scope: Cluster
    names: {kind: Gadget, plural: gadgets}
    versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
