# What API nodes and workers have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # A Service named neurond would add variables that look like the program's own.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 20
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: neurond
          image: neurond
          ports:
            - {name: http, containerPort: 8080}
          env:
            # Without it, each pod would make a token of its own.
            - name: NEUROND_TOKEN
              valueFrom:
                secretKeyRef: {name: neurond, key: NEUROND_TOKEN}
          envFrom:
            - configMapRef: {name: neurond}
            - secretRef: {name: neurond}
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: spool, mountPath: /data}
      volumes:
        - name: spool
          emptyDir: {}
