# Two A2 servers under Volcano. Its pytorch plug-in numbers the pods, so hccl-bench needs --per-host.
# Set the image, which needs CANN, torch-npu and hccl-bench. For N servers, set minAvailable to N, and the
# worker's replicas to N - 1.
#
#   kubectl create secret generic hccl-bench --from-literal=token="$(openssl rand -hex 16)"
#   kubectl apply -f volcano-job.yaml
#   kubectl logs -f hccl-bench-master-0
#
# The run folder is in /var/lib/hccl-bench on the master's node.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: hccl-bench
  labels:
    ring-controller.atlas: ascend-910b
spec:
  schedulerName: volcano
  queue: default
  minAvailable: 2
  plugins:
    pytorch: [--master=master, --worker=worker, --port=23456]
    svc: []  # gives the pods names, by which they meet, and by which a missing one is named
  tasks:
    - name: master
      replicas: 1
      template: &pod
        metadata:
          labels:
            ring-controller.atlas: ascend-910b
        spec:
          restartPolicy: Never
          nodeSelector:
            accelerator-type: module-910b-8
          containers:
            - name: hccl-bench
              image: YOUR_IMAGE
              workingDir: /job
              command: [bash, -c]
              args:
                - source /usr/local/Ascend/ascend-toolkit/set_env.sh && exec hccl-bench run allreduce,allgather --per-host
              env:
                - name: HCCL_BENCH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: hccl-bench, key: token}
                - name: HCCL_BENCH_NODE  # so that a host is reported as its node, and not as its pod
                  valueFrom:
                    fieldRef: {fieldPath: spec.nodeName}
                - name: ASCEND_VISIBLE_DEVICES  # tells Ascend Docker Runtime which devices the scheduler chose
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.annotations['huawei.com/Ascend910']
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
    - name: worker
      replicas: 1
      template: *pod
