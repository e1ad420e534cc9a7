# Fixed sequences, for what the seeded ones do not reach. Each step is a method, a path and perhaps a body. `SCOPE` is the
# namespace of the sequence, and a body that is sent with PATCH is a merge patch.
evictions:
- [POST, /api/v1/namespaces/SCOPE/pods, &pod {metadata: {name: a, labels: {app: web}}, spec: {nodeName: n1, terminationGracePeriodSeconds: 3000, containers: [{name: c, image: web}]}}]
- [PATCH, /api/v1/namespaces/SCOPE/pods/a/status, {status: {phase: Running, conditions: [{type: Ready, status: "True"}]}}]
- [POST, /apis/policy/v1/namespaces/SCOPE/poddisruptionbudgets, {metadata: {name: b}, spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}}]
- [PATCH, /apis/policy/v1/namespaces/SCOPE/poddisruptionbudgets/b/status, {status: {observedGeneration: 1, currentHealthy: 1, desiredHealthy: 1, expectedPods: 1}}]
- &evict [POST, /api/v1/namespaces/SCOPE/pods/a/eviction, {apiVersion: policy/v1, kind: Eviction, metadata: {name: a}}]
- [PATCH, /apis/policy/v1/namespaces/SCOPE/poddisruptionbudgets/b/status, {status: {currentHealthy: 2, expectedPods: 2, disruptionsAllowed: 1}}]
- *evict
- [GET, /apis/policy/v1/namespaces/SCOPE/poddisruptionbudgets/b]
- [GET, /api/v1/namespaces/SCOPE/pods/a]
- *evict
- [POST, /api/v1/namespaces/SCOPE/pods/absent/eviction, {apiVersion: policy/v1, kind: Eviction, metadata: {name: absent}}]

events:
- - POST
  - /apis/events.k8s.io/v1/namespaces/SCOPE/events
  - {metadata: {name: a}, eventTime: "2020-01-01T00:00:00.000000Z", type: Normal, reason: Made, action: Make, note: text,
     reportingController: example.com/c, reportingInstance: i, regarding: {namespace: SCOPE, kind: Pod, name: p}}
- [PATCH, /apis/events.k8s.io/v1/namespaces/SCOPE/events/a, {series: {count: 2, lastObservedTime: "2020-01-01T00:00:01.000000Z"}}]
- [PATCH, /apis/events.k8s.io/v1/namespaces/SCOPE/events/a, {reason: Other}]
- [POST, /api/v1/namespaces/SCOPE/events, {metadata: {name: b}, involvedObject: {namespace: SCOPE, name: q}, message: text, count: 2}]
- [GET, "/api/v1/namespaces/SCOPE/events?fieldSelector=involvedObject.name%3Dp"]
- [GET, /apis/events.k8s.io/v1/namespaces/SCOPE/events]

job-status:
- [POST, /apis/batch/v1/namespaces/SCOPE/jobs, {metadata: {name: a}, spec: {template: &once {metadata: {labels: {app: web}}, spec: {restartPolicy: Never, containers: [{name: c, image: web}]}}}}]
- [PATCH, /apis/batch/v1/namespaces/SCOPE/jobs/a/status, {status: {startTime: &then "2020-01-01T00:00:00Z", active: 1, ready: 2}}]
- [PATCH, /apis/batch/v1/namespaces/SCOPE/jobs/a/status, {status: {startTime: *then, conditions: [{type: Complete, status: "True"}]}}]
- [PATCH, /apis/batch/v1/namespaces/SCOPE/jobs/a/status, {status: {startTime: *then, active: 1, conditions: [{type: Failed, status: "True"}]}}]
- [PATCH, /apis/batch/v1/namespaces/SCOPE/jobs/a/status, {status: {startTime: *then, completionTime: *then, conditions: [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True"}]}}]

storage:
- [POST, /apis/storage.k8s.io/v1/storageclasses, {metadata: {name: SCOPE}, provisioner: example.com/disk}]
- [PATCH, /apis/storage.k8s.io/v1/storageclasses/SCOPE, {provisioner: example.com/other}]
- [POST, /api/v1/namespaces/SCOPE/persistentvolumeclaims, {metadata: {name: a}, spec: {storageClassName: SCOPE, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
- [PATCH, /api/v1/namespaces/SCOPE/persistentvolumeclaims/a/status, {status: {phase: Bound}}]
- [PATCH, /api/v1/namespaces/SCOPE/persistentvolumeclaims/a, {spec: {resources: {requests: {storage: 2Gi}}}}]
- [DELETE, /apis/storage.k8s.io/v1/storageclasses/SCOPE]

fields-behind-feature-gates:
- [POST, /apis/apps/v1/namespaces/SCOPE/statefulsets, {metadata: {name: a}, spec: {updateStrategy: {rollingUpdate: {maxUnavailable: 2}}, selector: &web {matchLabels: {app: web}}, template: &always {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: web}]}}}}]
- [POST, /apis/apps/v1/namespaces/SCOPE/deployments, {metadata: {name: a}, spec: {selector: *web, template: *always}}]
- [PATCH, /apis/apps/v1/namespaces/SCOPE/deployments/a/status, {status: {replicas: 1, terminatingReplicas: 1}}]

service-addresses:
- [POST, /api/v1/namespaces/SCOPE/services, {metadata: {name: a}, spec: {type: NodePort, clusterIP: 10.96.0.77, ports: [{port: 80, nodePort: 30007}]}}]
- [POST, /api/v1/namespaces/SCOPE/services, {metadata: {name: b}, spec: {clusterIP: 10.96.0.77, ports: [{port: 80}]}}]
- [POST, /api/v1/namespaces/SCOPE/services, {metadata: {name: b}, spec: {type: NodePort, ports: [{port: 80, nodePort: 30007}]}}]
- [POST, /api/v1/namespaces/SCOPE/services, {metadata: {name: b}, spec: {ipFamilies: [IPv6], ports: [{port: 80}]}}]
- [PATCH, /api/v1/namespaces/SCOPE/services/a, {spec: {type: ExternalName, externalName: example.com}}]
- [PATCH, /api/v1/namespaces/SCOPE/services/a, {spec: {type: ClusterIP}}]

# Each of these is created, relabelled and deleted.
kinds:
  /api/v1/nodes: {spec: {podCIDR: 10.1.0.0/24}, status: {capacity: {cpu: "4"}}}
  /api/v1/namespaces/SCOPE/serviceaccounts: {}
  /api/v1/namespaces/SCOPE/endpoints: {subsets: [{addresses: [{ip: 10.0.0.1}], ports: [{port: 80}]}]}
  /api/v1/namespaces/SCOPE/podtemplates: {template: &template {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: web}]}}}
  /api/v1/namespaces/SCOPE/replicationcontrollers: {spec: {template: *template}}
  /apis/apps/v1/namespaces/SCOPE/daemonsets: {spec: {selector: {matchLabels: {app: web}}, template: *template}}
  /apis/apps/v1/namespaces/SCOPE/controllerrevisions: {revision: 1, data: {any: thing}}
  /apis/batch/v1/namespaces/SCOPE/cronjobs: {spec: {schedule: "* * * * *", jobTemplate: {spec: {template: *once}}}}
  /apis/autoscaling/v2/namespaces/SCOPE/horizontalpodautoscalers:
    spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, behavior: {}}
  /apis/discovery.k8s.io/v1/namespaces/SCOPE/endpointslices: {addressType: IPv4, endpoints: [{addresses: [10.0.0.1]}], ports: [{port: 80}]}
  /apis/networking.k8s.io/v1/namespaces/SCOPE/ingresses: {spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}}
  /apis/networking.k8s.io/v1/ingressclasses: {spec: {controller: example.com/c}}
  /apis/networking.k8s.io/v1/namespaces/SCOPE/networkpolicies: {spec: {podSelector: {}, egress: [{ports: [{port: 53}]}]}}
  /apis/policy/v1/namespaces/SCOPE/poddisruptionbudgets: {spec: {maxUnavailable: 1}}
  /apis/rbac.authorization.k8s.io/v1/namespaces/SCOPE/roles: &role {rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}
  /apis/rbac.authorization.k8s.io/v1/clusterroles: *role
  /apis/rbac.authorization.k8s.io/v1/namespaces/SCOPE/rolebindings: &binding {roleRef: {kind: ClusterRole, name: none}, subjects: [{kind: User, name: nobody}]}
  /apis/rbac.authorization.k8s.io/v1/clusterrolebindings: *binding
  /apis/scheduling.k8s.io/v1/priorityclasses: {value: 5}
  /apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations:
    webhooks: [{name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: a, name: b}}}]
