# The check before a job: hccl-bench accept preflight. It fits any number of hosts and devices.
# The diagnosis finds the hosts that are broken, or slower than the others. The limits are loose on purpose, and
# catch only a cluster that reaches less than a tenth of its nominal bandwidth. To ask for more, tighten them in a copy.
description: Pre-flight check
strict: true
keep_going: true
deadline: 10m
timeout: 60
precision: 10
time_budget: 1
links: {min_of_known_nominal: 10%}
requirements:
  - name: each host
    collective: allreduce
    devices: host
    each: host
    sizes: 16M
    max_time_us: 2000000
    min_of_known_nominal: 10%
  - {name: all ranks, collective: allreduce, devices: all, sizes: 16M, max_time_us: 5000000}
