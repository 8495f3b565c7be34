# Workers for a Kafka and a Redis that you already run. Set the image and the ConfigMap, then:
#   kubectl apply -f deploy/kubernetes/mayfly.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: mayfly
  labels:
    # The lower levels do not allow CAP_SYS_ADMIN.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata: {name: mayfly, namespace: mayfly}
data:
  MAYFLY_BROKERS: kafka.example.com:9092
  MAYFLY_REDIS: redis://redis.example.com:6379
  MAYFLY_BLOB_STORE: s3://mayfly-blobs
  MAYFLY_DRAIN_TIMEOUT: 2m
---
apiVersion: batch/v1
kind: Job
metadata: {name: mayfly-init, namespace: mayfly}
spec:
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: init
          image: registry.example.com/mayfly:0.1.0
          command: [mayfly, init, --partitions, "64", --replication, "3"]
          envFrom:
            - configMapRef: {name: mayfly}
            - secretRef: {name: mayfly-credentials, optional: true}
          securityContext:
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: mayfly-worker, namespace: mayfly}
spec:
  selector:
    matchLabels: {app: mayfly-worker}
  template:
    metadata:
      labels: {app: mayfly-worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      # MAYFLY_DRAIN_TIMEOUT, and time to hand back what is still running.
      terminationGracePeriodSeconds: 135
      automountServiceAccountToken: false
      # A Service named mayfly would add MAYFLY_* variables, which are refused as unknown settings.
      enableServiceLinks: false
      containers:
        - name: worker
          image: registry.example.com/mayfly:0.1.0
          envFrom:
            - configMapRef: {name: mayfly}
            # Whole settings, such as MAYFLY_REDIS with a password or MAYFLY_KAFKA_SASL_PASSWORD.
            - secretRef: {name: mayfly-credentials, optional: true}
            # Each key is a secret that jobs can ask for by name.
            - secretRef: {name: mayfly-job-secrets, optional: true}
              prefix: MAYFLY_SECRET_
          env:
            - name: MAYFLY_WORKER_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 450 # Fetching images can take minutes.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          # The worker takes its number of slots and its memory from these limits.
          resources:
            limits: {cpu: "4", memory: 8Gi}
          securityContext:
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_ADMIN, SYS_CHROOT, SETUID, SETGID, SETPCAP,
                    CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, MKNOD, NET_ADMIN]
            # The default profiles forbid the mounts that a jail is made of. Jobs get Mayfly's filter.
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: state, mountPath: /var/lib/mayfly}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
# Scales on unfinished jobs. Only a few workers report any, but their average over all pods is the
# backlog for each worker. It needs an adapter that serves Prometheus's pod metrics to the custom
# metrics API. Consumer lag would also count every finished job behind a long one.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: mayfly-worker, namespace: mayfly}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: mayfly-worker}
  minReplicas: 2
  maxReplicas: 32
  metrics:
    - type: Pods
      pods:
        metric: {name: mayfly_backlog_jobs}
        target: {type: AverageValue, averageValue: "8"} # Twice a worker's slots.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: mayfly-worker, namespace: mayfly}
spec:
  maxUnavailable: 25%
  selector:
    matchLabels: {app: mayfly-worker}
---
# The gateways start once their tenants exist:
#   mayfly token research > tenants.ini
#   kubectl --namespace mayfly create secret generic mayfly-tenants --from-file tenants.ini
apiVersion: apps/v1
kind: Deployment
metadata: {name: mayfly-gateway, namespace: mayfly}
spec:
  replicas: 2
  selector:
    matchLabels: {app: mayfly-gateway}
  template:
    metadata:
      labels: {app: mayfly-gateway}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      terminationGracePeriodSeconds: 135
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: gateway
          image: registry.example.com/mayfly:0.1.0
          command: [mayfly, serve, --listen, "0.0.0.0:8080", --tenants, /tenants/tenants.ini]
          envFrom:
            - configMapRef: {name: mayfly}
            - secretRef: {name: mayfly-credentials, optional: true}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            runAsUser: 65534
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: tenants, mountPath: /tenants, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tenants, secret: {secretName: mayfly-tenants}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: gateway, namespace: mayfly}
spec:
  selector: {app: mayfly-gateway}
  ports:
    - {name: http, port: 8080, targetPort: http}
