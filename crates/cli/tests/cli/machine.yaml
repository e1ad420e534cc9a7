apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata: {name: small}
spec:
  runStrategy: Always
  template:
    spec:
      domain: {devices: {}, memory: {guest: 128Mi}}
