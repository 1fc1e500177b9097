"The KV cache of {model}, from {source} to tp={tp}": "{model} 的 KV cache，从 {source} 传到 tp={tp}"
"The weights of {model}, from {source} to tp={tp}": "{model} 的权重，从 {source} 传到 tp={tp}"
"senders": "发送方"
"receivers": "接收方"
"side": "角色"
"bytes on each": "每个设备的字节数"
"blocks": "块数"
"time (s)": "耗时 (s)"
"price from": "耗时来源"
"measured transfers": "实测的 transfer"
"measured sendrecv": "实测的 sendrecv"
"nominal links": "标称链路速率"
"The cache is counted with 16 bits, for --sequences {sequences} and --context {context}.":
  "缓存按 16 位计算，对应 --sequences {sequences} 和 --context {context}。"
"Some of the data cannot be divided over {tp} receivers, so they get copies. One copy of all is {size}.":
  "部分数据无法切分到 {tp} 个接收方，因此它们各收到一份副本。不计副本时共 {size}。"
"The first tier holds both layouts side by side. The others are for receivers that are further away.":
  "第一个层级对应两种布局相邻放置的情况，其余层级对应距离更远的接收方。"
"A price from sendrecv counts the data as one piece, and continues past the largest measured size at its bandwidth. Many small blocks take longer.":
  "根据 sendrecv 估算时，数据被视为一整块；超过已测的最大数据量后，按该数据量的带宽外推。大量小块的耗时会更长。"
"A price from nominal links is a lower bound, since no real transfer reaches their speed.":
  "根据标称链路速率得到的耗时是下限，实际传输达不到这个速率。"
"These times are for HCCL's sends on these links. HIXL and Mooncake have their own costs.":
  "这些耗时对应 HCCL 在这些链路上的发送操作。HIXL 和 Mooncake 各有自己的开销。"
"Moving {size} takes {time} s at tier {tier}.": "在层级 {tier} 传输 {size} 需要 {time} s。"
"Moving {size} takes about {time} s at tier {tier}, judging by sendrecv.":
  "根据 sendrecv 估算，在层级 {tier} 传输 {size} 约需 {time} s。"
"Moving {size} takes at least {time} s at tier {tier}, judging by the nominal links.":
  "根据标称链路速率，在层级 {tier} 传输 {size} 至少需要 {time} s。"
"The time to move {size} is unknown, because nothing gives the speed of tier {tier}.":
  "没有层级 {tier} 的速率数据，因此传输 {size} 的耗时未知。"
"To measure it, write its sweep with --scenario, run that, and give the run to --db.":
  "如需实测，请用 --scenario 生成扫描并运行，再把运行目录传给 --db。"
"With {step}, the weights and the KV cache do not fit: each device would hold at least {size} GiB.":
  "使用 {step} 时，权重和 KV cache 放不下：每个设备至少需要 {size} GiB。"
"No layout is ranked, because none can hold the weights and the KV cache.":
  "没有任何布局能同时容纳权重和 KV cache，因此不做排名。"
