# One model from data that is split over three pods.
#   kubectl create configmap xgboost-code --from-file train.py
#   kubectl apply -f boost.yaml
apiVersion: kubeflow.org/v1
kind: XGBoostJob
metadata:
  name: boost
spec:
  xgbReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        spec:
          containers:
            - name: xgboost
              image: python:3.12-slim
              command: [sh, -c, pip install --quiet xgboost-cpu && exec python /code/train.py]
              volumeMounts:
                - {name: code, mountPath: /code}
          volumes:
            - {name: code, configMap: {name: xgboost-code}}
    Worker:
      replicas: 2
      template: *pod
