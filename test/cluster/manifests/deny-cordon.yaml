apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: deny-cordon}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], resourceNames: ["${node}"], operations: [UPDATE]}
  validations: [{expression: "!object.spec.?unschedulable.orValue(false)"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: deny-cordon}
spec: {policyName: deny-cordon, validationActions: [Deny]}
