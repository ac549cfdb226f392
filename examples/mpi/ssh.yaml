# An all-reduce with Open MPI over SSH, as an ordinary user. The operator must serve v2beta1: the chart's
# mpiJobVersion, or the component mpijob-v2beta1. Build ssh.Dockerfile, and name the result as both images.
#   kubectl create configmap mpi-code --from-file all_reduce.py
#   kubectl apply -f ssh.yaml
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: over-ssh
spec:
  slotsPerWorker: 2
  sshAuthMountPath: /home/mpi/.ssh
  runPolicy:
    cleanPodPolicy: Running # the Workers never exit by themselves
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          securityContext: {runAsUser: 1000}
          containers:
            - name: mpi
              image: mpi-ssh-example:1
              command: [mpirun, --bind-to, none, -n, "4", python3, /code/all_reduce.py]
    Worker:
      replicas: 2
      template:
        spec:
          securityContext: {runAsUser: 1000}
          containers:
            - name: mpi
              image: mpi-ssh-example:1
              # An ordinary user cannot read the image's host keys, so the job's own key serves as one.
              command: [/usr/sbin/sshd, -De, -h, /home/mpi/.ssh/id_rsa]
              volumeMounts:
                - {name: code, mountPath: /code}
          volumes:
            - {name: code, configMap: {name: mpi-code}}
