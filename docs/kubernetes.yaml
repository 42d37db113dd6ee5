# A job of four workers that outlives the loss of any one pod; see failover.md. Put in your own two
# images, and then:
#
#   kubectl create secret generic train-token --from-literal=token="$(openssl rand -hex 16)"
#   kubectl apply -f kubernetes.yaml
#
# It needs Kubernetes 1.31 or later, for the Job's successPolicy.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: train-checkpoints
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 50Gi
---
# The witness, which also keeps the checkpoints. Run it on a machine that is not taken away.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: train-witness
spec:
  replicas: 1
  # Two at once could decide two views.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app: train-witness
  template:
    metadata:
      labels:
        app: train-witness
    spec:
      containers:
        - name: witness
          image: YOUR-IMAGE-WITH-GRADWIRE
          command: [gradwire, serve, --witness, --folder=/data, "--address=0.0.0.0:29400", "--metrics=0.0.0.0:9400"]
          env:
            - name: GRADWIRE_TOKEN
              valueFrom:
                secretKeyRef: {name: train-token, key: token}
          volumeMounts:
            - {name: checkpoints, mountPath: /data}
      volumes:
        - name: checkpoints
          persistentVolumeClaim:
            claimName: train-checkpoints
---
apiVersion: v1
kind: Service
metadata:
  name: train-witness
spec:
  selector:
    app: train-witness
  ports:
    - {name: witness, port: 29400}
    - {name: metrics, port: 9400}
---
# Gives worker 0 the name train-0.train, wherever its pod is.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 20
  # A pod that is replaced just as the others finish would wait for them in vain.
  successPolicy:
    rules:
      - succeededIndexes: "0"
  # Only once the old pod has handed over and gone, so that no rank is there twice.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
  template:
    metadata:
      labels:
        app: train
    spec:
      subdomain: train
      restartPolicy: Never
      terminationGracePeriodSeconds: 30
      # A pod's address does not show its node, and a node must not take both copies of a shard.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app: train
      containers:
        - name: worker
          image: YOUR-IMAGE-WITH-THE-PROGRAM
          command: [java, -cp, app.jar, Train]
          env:
            - {name: WORLD_SIZE, value: "4"}
            - {name: MASTER_ADDR, value: train-0.train}
            - {name: GRADWIRE_JOB, value: train}
            - {name: GRADWIRE_COPIES, value: "2"}
            - {name: GRADWIRE_STORE, value: "train-witness:29400"}
            - {name: GRADWIRE_FILES, value: "train-witness:29400"}
            - name: GRADWIRE_TOKEN
              valueFrom:
                secretKeyRef: {name: train-token, key: token}
