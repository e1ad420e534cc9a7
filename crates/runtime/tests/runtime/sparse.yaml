# An ordinary object for each listable resource that a new server has none of, and some with explicit zeros.
---
apiVersion: v1
kind: ConfigMap
metadata: {name: sparse}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: edges, labels: {empty: ""}, annotations: {empty: ""}}
data: {empty: "", text: "<é>\n\u2028"}
binaryData: {bytes: AP8=, none: ""}
immutable: false
---
apiVersion: v1
kind: Endpoints
metadata: {name: sparse}
subsets: [{addresses: [{ip: 198.19.0.1}], ports: [{port: 80}]}]
---
apiVersion: v1
kind: Event
metadata: {name: sparse}
involvedObject: {namespace: default}
---
apiVersion: events.k8s.io/v1
kind: Event
metadata: {name: precise}
eventTime: "2026-01-02T03:04:05.000600Z"
reportingController: a
reportingInstance: a
action: a
reason: a
type: Normal
regarding: {namespace: default}
---
apiVersion: v1
kind: LimitRange
metadata: {name: sparse}
spec: {limits: [{type: PersistentVolumeClaim, max: {storage: 1.5Gi}}]}
---
apiVersion: v1
kind: Node
metadata: {name: sparse}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: sparse}
spec: {accessModes: [ReadWriteOnce], storageClassName: "", resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: sparse}
spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1e9}, hostPath: {path: /a}}
---
apiVersion: v1
kind: Pod
metadata: {name: sparse}
spec: {containers: [{name: a, image: a}]}
---
apiVersion: v1
kind: Pod
metadata: {name: zeros}
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 0
  securityContext: {runAsUser: 0, supplementalGroups: [0, 1]}
  affinity: {podAffinity: {}}
  tolerations: [{operator: Exists}, {operator: Exists, effect: NoExecute, tolerationSeconds: -1}]
  volumes: [{name: a, emptyDir: {}}, {name: b, configMap: {name: a, optional: false}}]
  containers:
    - name: a
      image: a
      args: ["", a]
      env: [{name: EMPTY}, {name: A, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]
      resources: {requests: {cpu: 0.5, memory: 0}}
      livenessProbe: {httpGet: {port: http}}
      readinessProbe: {grpc: {port: 1}}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: sparse}
template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: a}]}}
---
apiVersion: v1
kind: ReplicationController
metadata: {name: sparse}
spec: {replicas: 0, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: a}]}}}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: sparse}
spec: {hard: {count/widgets.sparse.example: 0}}
---
apiVersion: v1
kind: Secret
metadata: {name: sparse}
stringData: {empty: "", a: b}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: sparse}
---
apiVersion: v1
kind: Service
metadata: {name: sparse}
spec: {ports: [{port: 80, targetPort: http}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: sparse}
webhooks: [{name: a.sparse.example, clientConfig: {service: {namespace: default, name: a}}, sideEffects: None, admissionReviewVersions: [v1]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: sparse}
webhooks: [{name: a.sparse.example, clientConfig: {service: {namespace: default, name: a}}, sideEffects: None, admissionReviewVersions: [v1]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: sparse}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [none.example], apiVersions: [v1], operations: [CREATE], resources: [a]}]}
  validations: [{expression: "true"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: sparse}
spec: {policyName: sparse, validationActions: [Audit]}
---
apiVersion: apps/v1
kind: ControllerRevision
metadata: {name: sparse}
revision: 0
data: {spec: {ratio: 0.25, none: null, list: []}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: sparse}
spec:
  selector: {matchLabels: {app: a}}
  template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: a}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: sparse}
spec:
  selector: {matchLabels: {app: a}}
  template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: a}]}}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: sparse}
spec:
  replicas: 0
  selector: {matchLabels: {app: a}}
  template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: a}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: sparse}
spec:
  selector: {matchLabels: {app: a}}
  template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: a}]}}
  volumeClaimTemplates: [{metadata: {name: a}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: sparse}
spec: {maxReplicas: 1, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}, behavior: {}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: sparse}
spec:
  schedule: "@daily"
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: sparse}
spec: {backoffLimit: 0, template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}
---
apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
metadata: {name: sparse}
spec:
  signerName: sparse.example/a
  usages: [client auth]
  request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlITU1ITUNBUUF3RVRFUE1BMEdBMVVFQXd3R2MzQmhjbk5sTUZrd0V3WUhLb1pJemowQ0FRWUlLb1pJemowRApBUWNEUWdBRUNaTk1OcmlERzU0NFFaNkNuMndqL2pqSUs4bWNXbGZiSjBmOGduVkI0ZFhzMzh1RXJzZUdRNXljCmZxZE1yS0J4L2p4cG1rZytXanVGdzFvUzlOMHhYcUFBTUFvR0NDcUdTTTQ5QkFNQ0Ewa0FNRVlDSVFEZ2tSL2oKS2NrSXZRWlArYVErSmZxS0pJSUZSNFQ3WlBpZWZURW9STmJZTXdJaEFKcG9PL3VkanprMXhmT2xJTlc4RUJpMQpRS3dUTEdZVlEwcExlbm9hR0F0UgotLS0tLUVORCBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0K
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: sparse}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: sparse}
spec: {controller: sparse.example/a}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: sparse}
spec: {rules: [{host: a.example}, {http: {paths: [{pathType: ImplementationSpecific, backend: {service: {name: a, port: {number: 80}}}}]}}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: sparse}
spec: {podSelector: {}, ingress: [{}, {from: [{namespaceSelector: {}}], ports: [{}]}]}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: sparse}
handler: a
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: sparse}
spec: {maxUnavailable: 0, selector: {}}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: sparse}
spec: {config: [{opaque: {driver: sparse.example, parameters: {a: 1}}}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: sparse}
spec: {}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: sparse}
spec: {spec: {}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: sparse}
spec:
  driver: sparse.example
  allNodes: true
  pool: {name: a, resourceSliceCount: 1}
  devices: [{name: a, attributes: {zero: {int: 0}, unset: {bool: false}}}]
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: sparse}
spec: {}
---
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata: {name: sparse}
spec: {}
---
apiVersion: storage.k8s.io/v1
kind: CSIStorageCapacity
metadata: {name: sparse}
storageClassName: a
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: sparse}
provisioner: a
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: sparse}
spec: {attacher: a, nodeName: a, source: {persistentVolumeName: a}}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata: {name: sparse}
driverName: a
parameters: {a: b}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: sparse}
addressType: IPv4
endpoints: [{addresses: [198.19.0.1], conditions: {ready: false}}]
ports: [{}]
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.sparse.example}
spec:
  group: sparse.example
  scope: Cluster
  names: {plural: widgets, kind: Widget}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            size: {type: number, minimum: 0, maximum: 2.5, default: 0, enum: [0, 1.5]}
            tags: {type: array, items: {type: string}}
            open: {type: object, additionalProperties: true}
            map: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
