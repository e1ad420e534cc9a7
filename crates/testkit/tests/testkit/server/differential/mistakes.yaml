# Each mistake is a merge patch that makes the valid object invalid. `SCOPE` is the namespace of the sequence.
pod:
  collection: /api/v1/namespaces/SCOPE/pods
  valid: {metadata: {name: a}, spec: {containers: [{name: c, image: web}]}}
  mistakes:
  - spec: {containers: [{name: c, image: web, livenessProbe: {httpGet: {port: "8080"}, successThreshold: 2}, readinessProbe: {tcpSocket: {}}, startupProbe: {exec: {}, periodSeconds: -1}}]}
  - spec: {containers: [{name: c, image: web, ports: [{name: HTTP, containerPort: 1}, {name: a--b, containerPort: 2}, {name: "80", containerPort: 3}, {name: much-too-long-a-name, containerPort: 4}]}]}
  - spec: {containers: [{name: c, image: web, env: [{name: A, valueFrom: {}}, {name: B, valueFrom: {secretKeyRef: {name: s}}}, {name: C, valueFrom: {configMapKeyRef: {key: "a b"}}}]}]}
  - spec: {containers: [{name: c, image: web, env: [{name: A, valueFrom: {fieldRef: {fieldPath: spec.nodename}}}, {name: B, valueFrom: {fieldRef: {fieldPath: metadata.labels}}}, {name: C, valueFrom: {fieldRef: {fieldPath: "metadata.labels['a']"}}}]}]}
  - spec: {containers: [{name: c, image: web, resources: {requests: {mem: 1Gi, cpu: "-1"}}}]}
  - spec: {initContainers: [{name: i, image: web, readinessProbe: {tcpSocket: {port: 1}}, lifecycle: {preStop: {sleep: {seconds: 1}}}}]}
  - spec: {volumes: [{name: a, secret: {secretName: s, defaultMode: 644}}], containers: [{name: c, image: web, volumeMounts: [{name: a, mountPath: /a, subPath: /b}]}]}
  - spec: {volumes: [{name: a, secret: {}}, {name: b, configMap: {items: [{key: k, path: /p}, {path: p}]}}, {name: c, persistentVolumeClaim: {}}, {name: d, hostPath: {}}]}
  - spec: {tolerations: [{key: a, operator: Exists, value: b}, {value: b}, {key: a, effect: NoSchedule, tolerationSeconds: 1}, {key: a, effect: Never}, {key: a, operator: In}]}
  - spec: {affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{}], preferredDuringSchedulingIgnoredDuringExecution: [{podAffinityTerm: {topologyKey: a}}]}}}
  - spec: {topologySpreadConstraints: [{}]}
deployment:
  collection: /apis/apps/v1/namespaces/SCOPE/deployments
  valid: &workload {metadata: {name: a}, spec: {selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: web}]}}}}
  mistakes:
  - spec: {strategy: {rollingUpdate: {maxSurge: "1", maxUnavailable: 101%}}}
  - spec: {strategy: {rollingUpdate: {maxSurge: -1}}}
statefulset:
  collection: /apis/apps/v1/namespaces/SCOPE/statefulsets
  valid: *workload
  mistakes:
  - spec: {podManagementPolicy: parallel, updateStrategy: {type: Recreate}}
job:
  collection: /apis/batch/v1/namespaces/SCOPE/jobs
  valid: {metadata: {name: a}, spec: {template: {spec: {restartPolicy: OnFailure, containers: [{name: c, image: web}]}}}}
  mistakes:
  - spec: {podFailurePolicy: {rules: []}}
service:
  collection: /api/v1/namespaces/SCOPE/services
  valid: {metadata: {name: a}, spec: {clusterIP: None, ports: [{port: 80}]}}
  mistakes:
  - spec: {ports: [{port: 80, targetPort: "8080"}]}
secret:
  collection: /api/v1/namespaces/SCOPE/secrets
  valid: {metadata: {name: a}, type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: "{}"}}
  mistakes:
  - stringData: {.dockerconfigjson: e30=}
claim:
  collection: /api/v1/namespaces/SCOPE/persistentvolumeclaims
  valid: {metadata: {name: a}, spec: {accessModes: [ReadWriteOncePod], resources: {requests: {storage: 1Gi}}}}
  mistakes:
  - spec: {accessModes: [ReadWriteOncePod, ReadWriteOnce]}
webhook:
  collection: /apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations
  valid: {metadata: {name: SCOPE}}
  mistakes:
  - webhooks: [{name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "http://localhost"}, rules: [{operations: [PATCH], apiGroups: [a], resources: [b]}]}]
definition:
  collection: /apis/apiextensions.k8s.io/v1/customresourcedefinitions
  valid:
    metadata: {name: things.SCOPE.example.com}
    spec: {group: SCOPE.example.com, scope: Cluster, names: {kind: Thing, plural: things}, versions: [{name: v1, served: true, storage: true, schema: &schema {openAPIV3Schema: {type: object}}}]}
  mistakes:
  - spec: {names: {shortNames: [TH]}, conversion: {strategy: Webhook, webhook: {clientConfig: {url: "https://localhost"}}}}
  - {metadata: {name: things.SCOPE.k8s.io}, spec: {group: SCOPE.k8s.io}}
  - spec:
      versions:
      - {name: v1, served: true, storage: true, schema: *schema, additionalPrinterColumns: [{name: A, type: int, jsonPath: status.a}],
         subresources: {scale: {specReplicasPath: .status.replicas}}}
