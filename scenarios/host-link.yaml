description: Copies to and from the host, with one device and with all at once
collectives: [host_to_device, device_to_host]
host_memory: [pinned, pageable]
minbytes: 4K
maxbytes: 256M
stepfactor: 4
sweeps:
  - devices: 1
  - {}  # a group has every rank, unless it is told otherwise
