# The benchmark on four ranks, as a pattern for your own jobs. Its namespace needs a Secret
# netfold-key: see docs/kubernetes.md.
apiVersion: batch/v1
kind: Job
metadata: {name: netfold-bench}
spec:
  completionMode: Indexed # Each pod gets its rank in JOB_COMPLETION_INDEX.
  completions: 4 # This, parallelism and NETFOLD_SIZE must be equal.
  parallelism: 4
  backoffLimit: 0 # A new pod cannot take a dead rank's place in a running job.
  template:
    spec:
      restartPolicy: Never
      # A Service would add variables such as NETFOLD_CONTROLLER_PORT, which are not netfold's.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Otherwise the rank is process 1, which ignores SIGTERM unless it has a handler.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532 # Root owns a Secret's files, so the pod reads them through this group.
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rank
          image: netfold:0.1.0
          command: [netfold, bench, allreduce, --minbytes=64KiB, --maxbytes=16MiB]
          env:
            - {name: NETFOLD_SIZE, value: "4"}
            - name: JOB_NAME
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
            - name: JOB_UID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}
            # The uid keeps these ranks apart from those of an earlier Job of the same name.
            - {name: NETFOLD_JOB, value: $(JOB_NAME)-$(JOB_UID)}
            - {name: NETFOLD_KEY_FILE, value: /run/netfold/secret/key}
            - {name: NETFOLD_CONTROLLER, value: netfold-controller.netfold.svc}
            # With the cluster key, the job starts on these while the controller is down.
            - {name: NETFOLD_AGG, value: netfold-agg.netfold.svc}
            # Some pods may have to wait for a node, or for the image.
            - {name: NETFOLD_JOIN_TIMEOUT, value: 10min}
          resources:
            requests: {cpu: 1, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: key, mountPath: /run/netfold/secret, readOnly: true}
      volumes:
        - name: key
          secret: {secretName: netfold-key, defaultMode: 0440}
