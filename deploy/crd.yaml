apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: zoneshifts.zoneproxy.io
spec:
  group: zoneproxy.io
  scope: Cluster
  names:
    kind: ZoneShift
    plural: zoneshifts
    singular: zoneshift
    shortNames: [zs]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Zone, type: string, jsonPath: .spec.zone}
        - {name: Nodes, type: string, jsonPath: .spec.nodes}
        - {name: Type, type: string, jsonPath: .spec.type}
        - {name: State, type: string, jsonPath: .status.state}
        # A date column would show a time in the future as invalid.
        - {name: Expires, type: string, jsonPath: .spec.expiresAt}
        - {name: Comment, type: string, jsonPath: .spec.comment}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Takes Service traffic off a zone or a set of nodes until it expires or is deleted.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [expiresAt]
              x-kubernetes-validations:
                - rule: has(self.zone) != has(self.nodes)
                  message: give exactly one of zone and nodes
                - rule: "!has(self.nodeSelector) || has(self.nodes)"
                  message: nodeSelector goes with nodes, which may be an empty list
                - rule: "!has(self.nodes) || has(self.nodeSelector) || size(self.nodes) > 0"
                  message: nodes may be empty only with a nodeSelector
              properties:
                zone:
                  description: The zone to shift traffic away from, as in the label topology.kubernetes.io/zone.
                  type: string
                  minLength: 1
                  maxLength: 253
                nodes:
                  description: The names of the nodes to shift traffic away from.
                  type: array
                  maxItems: 10000
                  items: {type: string, minLength: 1, maxLength: 253}
                nodeSelector:
                  description: The label selector that nodes was filled from. Agents read only nodes.
                  type: string
                  minLength: 1
                  maxLength: 1024
                expiresAt:
                  description: When the shift ends, by each agent's own clock.
                  type: string
                  format: date-time
                  pattern: '^\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)$'
                type:
                  description: >-
                    Manual shifts all apply. A manual zone shift overrides an Autoshift, and any other
                    shift overrides a Practice.
                  type: string
                  enum: [Manual, Autoshift, Practice]
                  default: Manual
                comment:
                  description: The reason for the shift.
                  type: string
                  maxLength: 1024
                drainSeconds:
                  description: Ends established connections after this many seconds. If unset, they are kept.
                  type: integer
                  minimum: 0
                  maximum: 259200
                drainIdleSeconds:
                  description: Ends a connection once it has been idle this long and the backend sent last.
                  type: integer
                  minimum: 0
                  maximum: 259200
                rebalanceSeconds:
                  description: After the shift, resets connections over this time until the target has its share again.
                  type: integer
                  minimum: 0
                  maximum: 259200
                returnSeconds:
                  description: Each agent ends the shift at its own time within this many seconds after expiresAt.
                  type: integer
                  minimum: 0
                  maximum: 259200
                minRemainingPercent:
                  description: >-
                    Exempts a Service port that would keep less than this share of its ready endpoints.
                    The default is 33 for node shifts and practice runs, and 0 otherwise.
                  type: integer
                  minimum: 0
                  maximum: 100
                cordon:
                  description: Asks the controller to cordon the shifted nodes. Agents do not read it.
                  type: boolean
            status:
              description: Written by the controller, if one runs. Agents do not read it.
              type: object
              properties:
                state: {type: string, enum: [Applied, Outranked, Returning, Expired]}
                observedGeneration: {type: integer, format: int64}
                confirmedNodes:
                  description: How many agents report that they have committed this generation.
                  type: integer
                totalNodes: {type: integer}
                unconfirmedNodes:
                  description: The first hundred of the others, each with the reason.
                  type: array
                  items: {type: string}
