# An all-reduce with Open MPI. Build the Dockerfile beside this file, and name the result as both images.
#   kubectl create configmap mpi-code --from-file all_reduce.py
#   kubectl apply -f all-reduce.yaml
apiVersion: kubeflow.org/v1
kind: MPIJob
metadata:
  name: all-reduce
spec:
  slotsPerWorker: 1
  runPolicy:
    cleanPodPolicy: Running # the Workers never exit by themselves
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: mpi
              image: mpi-example:1
              command: [mpirun, --allow-run-as-root, --bind-to, none, -np, "2", python3, /code/all_reduce.py]
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: mpi
              image: mpi-example:1
              volumeMounts:
                - {name: code, mountPath: /code}
          volumes:
            - {name: code, configMap: {name: mpi-code}}
