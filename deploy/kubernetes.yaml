apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: agentsd
spec:
  accessModes: [ReadWriteOnce] # Use block storage: SQLite is not safe on NFS.
  resources:
    requests:
      storage: 5Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agentsd
spec:
  # One daemon owns the state, so the old pod stops before the new one starts.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: agentsd
  template:
    metadata:
      labels:
        app.kubernetes.io/name: agentsd
    spec:
      # Otherwise the Service below sets AGENTSD_PORT to tcp://ADDRESS:8417, and the daemon can't start.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 150 # Keep it above AGENTSD_SHUTDOWN_SECONDS.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: agentsd
          image: agentsd:0.1.0 # Replace with the name that you pushed it under.
          env:
            - name: AGENTSD_SHUTDOWN_SECONDS
              value: "60"
          envFrom:
            - secretRef:
                name: agentsd # Holds AGENTSD_FOLLOW, the tokens, the providers' keys and the sign-in settings.
          ports:
            - name: http
              containerPort: 8417
          startupProbe: # Leaves time for a first fetch, and a first installation of requirements.
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/agentsd}
            - {name: tmp, mountPath: /tmp}
            - {name: keys, mountPath: /run/secrets/agentsd, readOnly: true}
      volumes:
        - name: keys # For ${file:/run/secrets/agentsd/NAME}, which rotates without a restart.
          secret: {secretName: agentsd-keys, optional: true}
        - name: data
          persistentVolumeClaim:
            claimName: agentsd
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: agentsd
spec:
  selector:
    app.kubernetes.io/name: agentsd
  ports:
    - name: http
      port: 8417
      targetPort: http
