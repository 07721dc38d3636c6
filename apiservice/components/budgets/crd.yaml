# Generated from src/api/budget.rs and src/api/budget_crd.rs. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: quotabudgets.budget.quotaview.io
spec:
  group: budget.quotaview.io
  names:
    kind: QuotaBudget
    plural: quotabudgets
    singular: quotabudget
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.hard
      name: Hard
      type: string
    - jsonPath: .status.allocated
      name: Allocated
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Overcommitted')].status
      name: Overcommitted
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          QuotaBudget shares one total among many namespaces, by giving each a
          FederatedResourceQuota.
        properties:
          spec:
            description: The total, who shares it, and what each should get.
            properties:
              hard:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  maxLength: 64
                  minimum: 0
                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: "The total. Only keys that Karmada enforces: cpu, memory, ephemeral-storage, hugepages-* and extended resources such as nvidia.com/gpu."
                maxProperties: 8
                minProperties: 1
                type: object
                x-kubernetes-validations:
                - message: "hard may only have keys that Karmada enforces: cpu, memory, ephemeral-storage, hugepages-* and extended resources"
                  rule: >-
                    self.all(k, k in ['cpu', 'memory', 'ephemeral-storage'] ||
                    k.startsWith('hugepages-') || k.contains('/') && !['requests.', 'limits.', 'count/'].exists(p,
                    k.startsWith(p)) && !k.contains('class.storage.k8s.io/') &&
                    !k.contains('class.resource.k8s.io/'))
              namespaceDefault:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  maxLength: 64
                  minimum: 0
                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: What each member should get. It has the same keys as hard.
                maxProperties: 8
                type: object
              namespaceSelector:
                description: The member namespaces. It must not be empty.
                properties:
                  matchExpressions:
                    description: Requirements that a namespace's labels must all meet.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label relates to values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: At least one for In and NotIn, and none otherwise.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that a namespace must have.
                    type: object
                type: object
                x-kubernetes-validations:
                - message: namespaceSelector must not be empty
                  rule: >-
                    has(self.matchLabels) && size(self.matchLabels) > 0 ||
                    has(self.matchExpressions) && size(self.matchExpressions) > 0
              overrides:
                description: Other wishes for single members.
                items:
                  description: One member's wish.
                  properties:
                    hard:
                      additionalProperties:
                        anyOf:
                        - type: integer
                        - type: string
                        maxLength: 64
                        minimum: 0
                        pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      description: Amounts that are laid over namespaceDefault.
                      maxProperties: 8
                      type: object
                    namespace:
                      description: The member's name.
                      maxLength: 63
                      minLength: 1
                      type: string
                  required:
                  - namespace
                  - hard
                  type: object
                maxItems: 2000
                type: array
                x-kubernetes-list-map-keys:
                - namespace
                x-kubernetes-list-type: map
            required:
            - namespaceSelector
            - hard
            - namespaceDefault
            type: object
            x-kubernetes-validations:
            - message: namespaceDefault must have the same keys as hard
              rule: >-
                size(self.hard) == size(self.namespaceDefault) && self.hard.all(k, k in
                self.namespaceDefault)
            - message: an override may only have keys that hard has
              rule: "!has(self.overrides) || self.overrides.all(o, o.hard.all(k, k in self.hard))"
          status:
            description: What has been handed out. The controller keeps its record of grants here.
            properties:
              allocated:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  maxLength: 64
                  minimum: 0
                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The sum over members of the greater of grant and usage.
                maxProperties: 8
                type: object
              conditions:
                description: Ready and Overcommitted.
                items:
                  description: One aspect of the budget's state.
                  properties:
                    lastTransitionTime:
                      description: When status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    reason:
                      description: The cause, in one word.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    type:
                      description: Ready or Overcommitted.
                      type: string
                  type: object
                type: array
              namespaces:
                description: The members, sorted by name.
                items:
                  description: One member's share.
                  properties:
                    granted:
                      additionalProperties:
                        anyOf:
                        - type: integer
                        - type: string
                        maxLength: 64
                        minimum: 0
                        pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      description: Its share of the budget.
                      maxProperties: 8
                      type: object
                    name:
                      description: The namespace's name.
                      type: string
                    quotaUID:
                      description: The uid of the quota that the budget put there.
                      type: string
                    shortBy:
                      additionalProperties:
                        anyOf:
                        - type: integer
                        - type: string
                        maxLength: 64
                        minimum: 0
                        pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      description: What the budget is missing to grant a pending increase.
                      maxProperties: 8
                      type: object
                    state:
                      description: >-
                        Granted, Pending (its increase doesn't fit) or Conflict (its quota is someone
                        else's).
                      enum:
                      - Granted
                      - Pending
                      - Conflict
                      type: string
                  type: object
                type: array
              observedGeneration:
                description: The generation of the spec that this status answers.
                format: int64
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
