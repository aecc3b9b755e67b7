# The controller and two aggregators. They need the Secret netfold-key: see docs/kubernetes.md.

# Aggregators and ranks resolve this name only once. So it has a cluster IP, which outlives the pod.
apiVersion: v1
kind: Service
metadata: {name: netfold-controller, namespace: netfold}
spec:
  selector: {app.kubernetes.io/name: netfold-controller}
  ports:
    - {name: control, port: 7410}
    - {name: http, port: 9410}
---
# Headless, because each rank must reach each aggregator. The name stands for all that are ready.
apiVersion: v1
kind: Service
metadata: {name: netfold-agg, namespace: netfold}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: netfold-agg}
  ports:
    - {name: control, port: 7411}
    - {name: data, port: 7411, protocol: UDP}
    - {name: http, port: 9411}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: netfold-controller, namespace: netfold}
data:
  tenants.conf: |
    version 1
    # tenant vision memory=512MiB jobs=8
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: netfold-controller, namespace: netfold}
spec:
  # Two controllers would each see only some of the aggregators. Jobs outlive the gap between them.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: netfold-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: netfold-controller}
    spec:
      # The Service would add variables such as NETFOLD_CONTROLLER_PORT, which are not netfold's.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532 # Root owns a Secret's files, so the pod reads them through this group.
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: netfold:0.1.0
          command: [netfold, controller]
          args:
            - --http=[::]:9410
            - --tenants=/run/netfold/config/tenants.conf
            - --log-format=json
          env:
            - {name: NETFOLD_KEY_FILE, value: /run/netfold/secret/key}
          ports:
            - {name: control, containerPort: 7410}
            - {name: http, containerPort: 9410}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: key, mountPath: /run/netfold/secret, readOnly: true}
            - {name: config, mountPath: /run/netfold/config, readOnly: true}
      volumes:
        - name: key
          secret: {secretName: netfold-key, defaultMode: 0440}
        - name: config
          configMap: {name: netfold-controller}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: netfold-agg, namespace: netfold}
spec:
  replicas: 2
  # A successor has time to register before the old pod drains, so that jobs can move straight to it.
  minReadySeconds: 5
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: netfold-agg}
  template:
    metadata:
      labels: {app.kubernetes.io/name: netfold-agg}
    spec:
      terminationGracePeriodSeconds: 40 # This must exceed --drain-time.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # An aggregator is worth the link of its node, so a second one there gains nothing.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: netfold-agg}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agg
          image: netfold:0.1.0
          command: [netfold, agg]
          args:
            - --controller=netfold-controller.netfold.svc
            # A Service may masquerade its clients, so the controller cannot go by the source address.
            - --advertise=$(POD_IP)
            - --http=[::]:9411
            - --threads=2
            - --memory=1GiB
            - --drain-time=30s
            - --log-format=json
          env:
            - {name: NETFOLD_KEY_FILE, value: /run/netfold/secret/key}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: control, containerPort: 7411}
            - {name: data, containerPort: 7411, protocol: UDP}
            - {name: http, containerPort: 9411}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          # /healthz fails during a drain. /metrics does not, and it too needs every thread to answer.
          livenessProbe:
            httpGet: {path: /metrics, port: http}
            timeoutSeconds: 5
          # The processor has no limit, because a throttled aggregator stalls all its jobs.
          resources:
            requests: {cpu: 2, memory: 1536Mi}
            limits: {memory: 1536Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: key, mountPath: /run/netfold/secret, readOnly: true}
      volumes:
        - name: key
          secret: {secretName: netfold-key, defaultMode: 0440}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: netfold-agg, namespace: netfold}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: netfold-agg}
