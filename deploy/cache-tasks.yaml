# Builds a cache with four Jobs, each of which must be complete before the next starts:
#
#   for step in plan tokenize pack commit; do
#     kubectl apply -f deploy/cache-tasks.yaml -l step=$step
#     kubectl wait --for=condition=complete --timeout=24h job/tpuft-$step || break
#   done
#
# Set the image, the service account, and the paths in the ConfigMap. docs/cluster.md has more.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tpuft-build
  labels: {app: tpuft, step: plan}
data:
  DATA: "gs://my-bucket/web/*.parquet"
  CACHE_DIR: "gs://my-bucket/caches"
  PLAN: "gs://my-bucket/plans/web.json"
  MODEL: "google-t5/t5-small"
---
apiVersion: batch/v1
kind: Job
metadata:
  name: tpuft-plan
  labels: {app: tpuft, step: plan}
spec:
  backoffLimit: 3
  podFailurePolicy:
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
      - {action: FailJob, onExitCodes: {operator: In, values: [2]}}
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: tpuft
      containers:
        - name: tpuft
          image: my-registry/tpuft
          command: [tpuft, cache-tasks]
          args:
            - --step=plan
            - --plan=$(PLAN)
            - --task=span-corruption
            - --name=web
            - --data=$(DATA)
            - --model=$(MODEL)
            - --cache-dir=$(CACHE_DIR)
          envFrom: [{configMapRef: {name: tpuft-build}}]
          resources: {requests: {cpu: 4, memory: 1Gi}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: tpuft-tokenize
  labels: {app: tpuft, step: tokenize}
spec:
  completionMode: Indexed
  completions: 16  # the same as the N of --worker
  parallelism: 16
  backoffLimitPerIndex: 3
  podFailurePolicy:
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
      - {action: FailJob, onExitCodes: {operator: In, values: [2]}}
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: tpuft
      containers:
        - name: tpuft
          image: my-registry/tpuft
          command: [tpuft, cache-tasks]
          args:
            - --step=tokenize
            - --plan=$(PLAN)
            - --worker=$(INDEX)/16
            - --threads=4
          envFrom: [{configMapRef: {name: tpuft-build}}]
          env:
            - name: INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          resources: {requests: {cpu: 4, memory: 1Gi}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: tpuft-pack
  labels: {app: tpuft, step: pack}
spec:
  completionMode: Indexed
  completions: 16  # the same as the N of --worker
  parallelism: 16
  backoffLimitPerIndex: 3
  podFailurePolicy:
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
      - {action: FailJob, onExitCodes: {operator: In, values: [2]}}
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: tpuft
      containers:
        - name: tpuft
          image: my-registry/tpuft
          command: [tpuft, cache-tasks]
          args:
            - --step=pack
            - --plan=$(PLAN)
            - --worker=$(INDEX)/16
            - --threads=4
          envFrom: [{configMapRef: {name: tpuft-build}}]
          env:
            - name: INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          resources: {requests: {cpu: 4, memory: 1Gi}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: tpuft-commit
  labels: {app: tpuft, step: commit}
spec:
  backoffLimit: 3
  podFailurePolicy:
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
      - {action: FailJob, onExitCodes: {operator: In, values: [2]}}
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: tpuft
      containers:
        - name: tpuft
          image: my-registry/tpuft
          command: [tpuft, cache-tasks]
          args:
            - --step=commit
            - --plan=$(PLAN)
          envFrom: [{configMapRef: {name: tpuft-build}}]
          resources: {requests: {cpu: 1, memory: 1Gi}}
