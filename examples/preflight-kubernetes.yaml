# A training job on four hosts that starts only if all of them pass the pre-flight check.
# Every pod exits with the verdict's code, so the shell's && holds the training back on all of them.
# Replace the image, which needs hccl-bench and torch-npu, and the last command.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      containers:
        - name: train
          image: your-registry/your-training-image
          command: [bash, -c]
          args:
            - >-
              RANK=$JOB_COMPLETION_INDEX WORLD_SIZE=$HOSTS
              hccl-bench accept preflight --per-host --deadline 5m --output "$METRICS/preflight.prom"
              && exec torchrun --nnodes "$HOSTS" --node-rank "$JOB_COMPLETION_INDEX" --master-addr "$MASTER_ADDR"
              --nproc-per-node 8 train.py
          env:
            - {name: HOSTS, value: "4"}
            - {name: MASTER_ADDR, value: train-0.train}
            - {name: METRICS, value: /metrics}
            - name: HCCL_BENCH_NODE  # so that a host is reported as its node, and not as its pod
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          resources:
            limits:
              huawei.com/Ascend910: 8
          volumeMounts:
            - {name: metrics, mountPath: /metrics}
            - {name: driver, mountPath: /usr/local/Ascend/driver, readOnly: true}
            - {name: npu-smi, mountPath: /usr/local/bin/npu-smi, readOnly: true}
            - {name: hccn, mountPath: /etc/hccn.conf, readOnly: true}
      volumes:
        # Without these three, the check cannot ask npu-smi and hccn_tool.
        - {name: driver, hostPath: {path: /usr/local/Ascend/driver}}
        - {name: npu-smi, hostPath: {path: /usr/local/bin/npu-smi, type: File}}
        - {name: hccn, hostPath: {path: /etc/hccn.conf, type: File}}
        # The folder that node_exporter's --collector.textfile.directory names.
        - name: metrics
          hostPath: {path: /var/lib/node_exporter/textfile, type: DirectoryOrCreate}
