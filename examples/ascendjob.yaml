# Two A2 servers under the Ascend operator of MindCluster. hccl-bench recognises the operator by itself.
# Set the image, which needs CANN, torch-npu and hccl-bench. For N servers, set minAvailable to N, and the
# Worker's replicas to N - 1. An A3 server has 16 NPUs, and the accelerator type module-a3-16. In a super-pod, the
# type is module-a3-16-super-pod, and the job needs the annotation sp-block below. Without it, the operator tells HCCL
# that all pods are in one super-pod, even if they are not.
#
#   kubectl create secret generic hccl-bench --from-literal=token="$(openssl rand -hex 16)"
#   kubectl apply -f ascendjob.yaml
#   kubectl logs -f hccl-bench-master-0
#
# The run folder is in /var/lib/hccl-bench on the Master's node.
apiVersion: mindxdl.gitee.com/v1
kind: AscendJob
metadata:
  name: hccl-bench
  labels:
    framework: pytorch
    ring-controller.atlas: ascend-910b
  # annotations:
  #   sp-block: "32"  # the number of the job's NPUs that must share a super-pod
spec:
  schedulerName: volcano
  runPolicy:
    schedulingPolicy:
      minAvailable: 2
      queue: default
  successPolicy: AllWorkers
  replicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template: &pod
        metadata:
          labels:
            ring-controller.atlas: ascend-910b
        spec:
          enableServiceLinks: false  # or the job's name would appear in variables that start with HCCL_
          nodeSelector:
            accelerator-type: module-910b-8
          containers:
            - name: ascend  # the operator sets its variables only in a container of this name
              image: YOUR_IMAGE
              workingDir: /job
              command: [bash, -c]
              args:
                - source /usr/local/Ascend/ascend-toolkit/set_env.sh && exec hccl-bench run allreduce,allgather
              env:
                - name: HCCL_BENCH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: hccl-bench, key: token}
                - name: HCCL_BENCH_NODE  # so that a host is reported as its node, and not as its pod
                  valueFrom:
                    fieldRef: {fieldPath: spec.nodeName}
              ports:
                - {name: ascendjob-port, containerPort: 2222}
              resources:
                requests: {huawei.com/Ascend910: 8}
                limits: {huawei.com/Ascend910: 8}
              volumeMounts:
                - {name: driver, mountPath: /usr/local/Ascend/driver, readOnly: true}
                - {name: npu-smi, mountPath: /usr/local/bin/npu-smi, readOnly: true}
                - {name: hccn, mountPath: /etc/hccn.conf, readOnly: true}
                - {name: shm, mountPath: /dev/shm}
                - {name: results, mountPath: /job}
          volumes:
            - {name: driver, hostPath: {path: /usr/local/Ascend/driver}}
            - {name: npu-smi, hostPath: {path: /usr/local/bin/npu-smi, type: File}}
            - {name: hccn, hostPath: {path: /etc/hccn.conf, type: File}}
            - {name: shm, emptyDir: {medium: Memory}}
            - {name: results, hostPath: {path: /var/lib/hccl-bench, type: DirectoryOrCreate}}
    Worker:
      replicas: 1
      restartPolicy: Never
      template: *pod
