apiVersion: v2
name: training-operator
description: Runs PyTorch, TensorFlow, XGBoost, Paddle, JAX and MPI training jobs (kubeflow.org/v1)
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [kubeflow, training, pytorch, tensorflow, mpi]
