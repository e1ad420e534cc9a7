# What the sequences are made of. A kind has a valid `base` object, and `fields` that may be set on it, each with its
# choices by JSON pointer. `mistakes` are choices that a server should refuse or drop, and `status` is for that subresource.
metadata:
  fields:
    /metadata/labels/tier: [a, a, b]
    /metadata/labels/team: [red, ""]
    /metadata/annotations/note: [one, two]
    /metadata/finalizers: [[example.com/a], [example.com/b, example.com/a]]
    /metadata/ownerReferences:
    - [{apiVersion: v1, kind: ConfigMap, name: first, uid: "1", controller: true}]
    - [{apiVersion: v1, kind: ConfigMap, name: second, uid: "2", blockOwnerDeletion: true}]
  mistakes:
    /metadata/labels/tier: [not valid]
    /metadata/finalizers: [[bare], [orphan, foregroundDeletion]]
    /metadata/ownerReferences: [[{apiVersion: v1, kind: ConfigMap, name: first, uid: ""}]]
    /metadata/namespace: [elsewhere]
    /metadata/surplus: [1]
    /surplus: [true]

shared:
  pod: &pod
    containers: [{name: main, image: "web:1"}]
  template: &template
    metadata: {labels: {app: web}}
    spec: *pod
  containers: &containers
  - [{name: main, image: "web:2"}]
  - [{name: main, image: web, ports: [{containerPort: 80}], env: [{name: A, value: "1"}]}]
  - [{name: main, image: "web:1", env: [{name: B, valueFrom: {fieldRef: {fieldPath: metadata.name}}}], args: [a, b]}]
  - [{name: main, image: "web:1", resources: {limits: {cpu: "0.5", memory: 1024Mi}}}]
  - [{name: main, image: "web:1", resources: {requests: {cpu: 100m}}, readinessProbe: {httpGet: {port: 80}}}]
  - [{name: main, image: "web:1"}, {name: side, image: "log:latest", ports: [{containerPort: 53, protocol: UDP}]}]
  - [{name: side, image: "log:2", lifecycle: {preStop: {httpGet: {port: http}}}}]
  badContainers: &badContainers
  - []
  - [{name: Main, image: web}]
  - [{name: main}]
  - [{name: main, image: web, volumeMounts: [{name: missing, mountPath: /data}]}]
  - [{name: main, image: web, ports: [{containerPort: 70000}]}]
  - [{name: main, image: web, resources: {requests: {cpu: "2"}, limits: {cpu: "1"}}}]
  volumes: &volumes
  - [{name: scratch}]
  - [{name: settings, configMap: {name: settings}}, {name: keys, secret: {secretName: keys}}]
  - [{name: host, hostPath: {path: /var}}, {name: all, projected: {sources: [{serviceAccountToken: {path: token}}]}}]
  conditions: &conditions
  - [{type: Ready, status: "True", lastTransitionTime: "2020-01-01T00:00:00Z"}]
  - [{type: Ready, status: "False", reason: Waiting}, {type: Other, status: "True"}]
  claim: &claim
    accessModes: [ReadWriteOnce]
    resources: {requests: {storage: 1Gi}}

kinds:
- versions: [v1]
  plural: pods
  selectors: [spec.nodeName=, status.phase!=Pending]
  base: {kind: Pod, spec: *pod}
  fields:
    /spec/containers: *containers
    /spec/containers/0/image: ["web:3"]
    /spec/volumes: *volumes
    /spec/nodeName: [node-1]
    /spec/terminationGracePeriodSeconds: [0, 6000]
    /spec/activeDeadlineSeconds: [100, 50]
    /spec/serviceAccountName: [robot]
    /spec/tolerations: [[{key: gpu, operator: Exists}], [{operator: Exists}]]
    /spec/schedulingGates: [[{name: wait}]]
    /spec/priorityClassName: [system-node-critical]
  mistakes:
    /spec/containers: *badContainers
    /spec/restartPolicy: [Sometimes]
    /spec/priorityClassName: [missing]
    /spec/hostname: [7]
  status:
    /status/phase: [Running, Succeeded]
    /status/podIP: [10.0.0.1]
    /status/conditions: *conditions

- versions: [apps/v1]
  plural: deployments
  scale: true
  base: {kind: Deployment, spec: {selector: {matchLabels: {app: web}}, template: *template}}
  fields:
    /spec/replicas: [0, 1, 3]
    /spec/paused: [true, false]
    /spec/minReadySeconds: [5]
    /spec/strategy: [{type: Recreate}, {rollingUpdate: {maxSurge: 2}}]
    /spec/template/metadata/labels/version: [one, two]
    /spec/template/spec/containers: *containers
    /spec/template/spec/volumes: *volumes
    /spec/template/spec/nodeSelector: [{disk: ssd}, {zone: a}]
  mistakes:
    /spec/replicas: [-1, three]
    /spec/selector: [{matchLabels: {app: other}}]
    /spec/template/spec/containers: *badContainers
    /spec/template/spec/restartPolicy: [Never]
  status: &counts
    /status/replicas: [2, 3]
    /status/readyReplicas: [0, 1]
    /status/observedGeneration: [1]
    /status/conditions: *conditions

- versions: [apps/v1]
  plural: replicasets
  scale: true
  base: {kind: ReplicaSet, spec: {selector: {matchLabels: {app: web}}, template: *template}}
  fields:
    /spec/replicas: [0, 1, 3]
    /spec/minReadySeconds: [5]
    /spec/template/spec/containers: *containers
  mistakes:
    /spec/selector: [{matchLabels: {app: other}}]
  status: *counts

- versions: [apps/v1]
  plural: statefulsets
  scale: true
  base: {kind: StatefulSet, spec: {selector: {matchLabels: {app: web}}, template: *template}}
  fields:
    /spec/replicas: [0, 1, 3]
    /spec/serviceName: [web]
    /spec/podManagementPolicy: [Parallel]
    /spec/updateStrategy: [{type: OnDelete}, {type: RollingUpdate}, {rollingUpdate: {partition: 2}}]
    /spec/persistentVolumeClaimRetentionPolicy/whenScaled: [Delete]
    /spec/volumeClaimTemplates: [[{metadata: {name: data}, spec: *claim}]]
    /spec/template/spec/containers: *containers
  mistakes:
    /spec/replicas: [-1]
    /spec/selector: [{matchLabels: {app: other}}]
    /spec/template/spec/restartPolicy: [Never]
  status: *counts

- versions: [batch/v1]
  plural: jobs
  selectors: [status.successful=1]
  base: {kind: Job, spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: "web:1"}]}}}}
  fields:
    /spec/parallelism: [0, 2]
    /spec/completions: [2, 4]
    /spec/completionMode: [Indexed]
    /spec/backoffLimit: [0, 2]
    /spec/suspend: [true, false]
    /spec/ttlSecondsAfterFinished: [60]
    /spec/template/metadata/labels/app: [web]
    /spec/template/spec/nodeSelector: [{disk: ssd}]
    /spec/template/spec/containers: *containers
  mistakes:
    /spec/parallelism: [-1]
    /spec/template/spec/restartPolicy: [Always]
  status:
    /status/active: [0, 1]
    /status/succeeded: [1, 2]
    /status/failed: [1]
    /status/conditions:
    - [{type: FailureTarget, status: "True"}]
    - [{type: Suspended, status: "False"}]

- versions: [v1]
  plural: services
  selectors: [spec.type=NodePort]
  base: {kind: Service, spec: {ports: [{name: http, port: 80}]}}
  fields:
    /spec/type: [ClusterIP, NodePort, LoadBalancer]
    /spec/clusterIP: [None]
    /spec/selector: [{app: web}, {app: web, tier: a}]
    /spec/sessionAffinity: [ClientIP, None]
    /spec/externalTrafficPolicy: [Local]
    /spec/publishNotReadyAddresses: [true]
    /spec/ports:
    - [{name: http, port: 80, targetPort: web}]
    - [{name: http, port: 80, targetPort: 8080}, {name: dns, port: 53, protocol: UDP}]
    - [{name: https, port: 443}]
  mistakes:
    /spec/ports: [[], [{port: 80}, {port: 81}], [{name: http, port: 70000}]]
    /spec/clusterIP: [192.0.2.1]
    /spec/type: [ExternalName]
  status:
    /status/loadBalancer/ingress: [[{ip: 192.0.2.7}], [{hostname: example.com}]]

- versions: [v1]
  plural: configmaps
  base: {kind: ConfigMap}
  fields:
    /data/a: ["1", "2", ""]
    /data/b: ["1", "2"]
    /data/c.txt: [text]
    /binaryData/d: [AAEC]
    /immutable: [true, false, false]
  mistakes:
    /data/a: [1]
    /data/not valid: [text]
    /binaryData/a: [AAEC]

- versions: [v1]
  plural: secrets
  selectors: [type=Opaque]
  base: {kind: Secret}
  fields:
    /data/a: [MQ==, Mg==]
    /data/b: [MQ==]
    /stringData/a: ["1", "3"]
    /stringData/c: [text]
    /type: [Opaque, example.com/own]
    /immutable: [true, false, false]
  mistakes:
    /type: [kubernetes.io/tls]
    /data/a: [not base64]

- versions: [v1]
  plural: persistentvolumeclaims
  base: {kind: PersistentVolumeClaim, spec: *claim}
  fields:
    /spec/resources/requests/storage: [1024Mi, 2Gi, 500Mi]
    /spec/storageClassName: [fast, ""]
    /spec/volumeName: [first, second]
    /spec/volumeMode: [Block]
    /spec/accessModes: [[ReadWriteMany]]
  mistakes:
    /spec/accessModes: [[], [Sideways]]
    /spec/resources/requests/storage: ["0"]
  status:
    /status/phase: [Bound, Bound, Lost]
    /status/capacity/storage: [1Gi]

- versions: [v1]
  plural: persistentvolumes
  cluster: true
  base: {kind: PersistentVolume, spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /data}}}
  fields:
    /spec/capacity/storage: [2Gi]
    /spec/hostPath/path: [/other]
    /spec/persistentVolumeReclaimPolicy: [Delete]
    /spec/claimRef: [{namespace: default, name: claim}]
    /spec/volumeMode: [Block]
  status:
    /status/phase: [Available, Bound]

- versions: [v1]
  plural: namespaces
  cluster: true
  selectors: [status.phase=Active]
  base: {kind: Namespace}
  fields:
    /spec/finalizers: [[example.com/a]]
  status:
    /status/phase: [Active, Terminating]
    /status/conditions: *conditions

- versions: [coordination.k8s.io/v1]
  plural: leases
  base: {kind: Lease}
  fields:
    /spec/holderIdentity: [first, second, ""]
    /spec/leaseDurationSeconds: [15]
    /spec/renewTime: ["2020-01-01T00:00:00.123456Z"]
  mistakes:
    /spec/leaseDurationSeconds: [0]

- &widget
  versions: [example.com/v1]
  plural: widgets
  scale: true
  selectors: [spec.color=red]
  base: {kind: Widget, spec: {size: 1}}
  fields:
    /spec/size: [2, 3]
    /spec/replicas: [0, 3]
    /spec/color: [red, blue]
    /spec/note: [text]
    /spec/limit: [1, 50%]
    /spec/order: [[a, b], [b]]
    /spec/tags: [[a, b], [c, a], []]
    /spec/settings: [{a: "1"}, {a: "2", b: "1"}]
    /spec/whole: [{a: "1"}, {b: "1"}]
    /spec/free: [{any: {thing: 1}}, {any: {other: [1]}}]
    /spec/nested: [{label: deep}, {depth: 1}]
    /spec/parts: [[{name: a}], [{name: b, weight: 1}, {name: a, shape: round}], [{name: b, shape: flat}]]
  mistakes:
    /spec/size: [0, large]
    /spec/color: [green]
    /spec/code: [ABC]
    /spec/tags: [[a, a]]
    /spec/surplus: [1]
  status:
    /status/replicas: [2]
    /status/selector: [app=web]
    /status/phase: [Up, Down, Sideways]
    /status/conditions: [[{type: Ready, status: "True"}], [{type: Other, status: "True"}, {type: Ready}]]

- <<: *widget
  versions: [example.com/v1, example.com/v2]

- versions: [example.com/v1]
  plural: gadgets
  cluster: true
  base: {kind: Gadget}
  fields:
    /spec/a: [1, text, [1, 2]]
    /spec/b/c: [1, 2.5]
    /spec/b/d: [true]
    /status/phase: [Up, Down]
