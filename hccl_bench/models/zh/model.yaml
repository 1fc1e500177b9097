"--scenario writes the sweep that measures them.": "用 --scenario 可生成测量这些消息的场景文件。"
"A fused operator counts as the plain collectives that it replaces.":
  "融合算子按它所替代的普通集合通信计算。"
"A step with '>' or '?' has a message without a time.":
  "带“>”或“?”的步含有没有耗时数据的消息。"
"At most {count} combinations are shown.": "最多显示 {count} 种组合。"
"call (us)": "单次耗时 (µs)"
"collective": "集合通信"
"Communication in one step of {model} (us)": "{model} 每步的通信耗时 (µs)"
"communication per step (µs)": "每步通信耗时 (µs)"
"communication per token (µs)": "每 token 通信耗时 (µs)"
"Communication takes more than {time} us a step, because some messages have no time. Compute is not counted.":
  "部分消息没有耗时数据，因此每步通信耗时大于 {time} µs。不含计算耗时。"
"Communication takes {time} us a step. Compute is not counted.":
  "每步通信耗时 {time} µs。不含计算耗时。"
"Compute is not counted.": "不含计算耗时。"
"dtype": "数据类型"
"exact row": "精确命中"
"group": "通信组"
"interpolated": "插值"
"layout": "并行方案"
"Layouts that are left out": "未纳入的并行方案"
"lookup": "查表方式"
"lowest time per token": "每 token 耗时最低"
"measured with": "测量条件"
"message": "消息大小"
"Name another device with --device-name.": "可用 --device-name 指定其他设备。"
"No message is sent, because no device shares its work with another.":
  "没有设备与其他设备分担工作，因此不发送消息。"
"not found": "未命中"
"one dense layer": "一个稠密层"
"one expert layer": "一个专家层"
"one token": "每个 token"
"part": "部分"
"Pass --db to look up the times of these messages, or --scenario to measure them.":
  "用 --db 可查询这些消息的耗时，用 --scenario 可测量它们。"
"purpose": "用途"
"share": "占比"
"step (us)": "每步耗时 (µs)"
"The communication of {model}": "{model} 的通信开销"
"The cost of a step is unknown, because none of its messages has a time.":
  "所有消息都没有耗时数据，因此每步开销未知。"
"The lowest communication time per token is {time} us, with {step}. Compute is not counted.":
  "每 token 通信耗时最低为 {time} µs，对应 {step}。不含计算耗时。"
"The measured cost of a step": "实测的每步开销"
"the step in the simulator's trace": "仿真器 trace 中的一步"
"The sum of the messages in one step of {model} (bytes)":
  "{model} 每步的消息总量（字节）"
"the whole step": "整步"
"There are {count} more, which --output FILE.json lists.":
  "另有 {count} 条，可用 --output FILE.json 查看。"
"They were measured on a CPU, and say nothing about an NPU.":
  "这些数据在 CPU 上测得，不能反映 NPU 的性能。"
"Tiers are those of the grid {grid}.": "层级按拓扑网格 {grid} 划分。"
"Tiers are those of {device}, whose grid is {grid}.":
  "层级按 {device} 划分，其拓扑网格为 {grid}。"
"time (us)": "耗时 (µs)"
"Times are those of {device} in {folder}.": "耗时取自 {folder} 中 {device} 的数据。"
"Times that were marked noisy: {count} of {all}.": "共 {all} 个耗时，其中 {count} 个噪声大。"
"{collective} of {sizes} on {devices} devices at tier {tier}: {reason}":
  "{collective}，消息大小 {sizes}，{devices} 个设备，层级 {tier}：{reason}"
"{model} on {device}, without compute": "{model} 在 {device} 上的通信（不含计算）"
"A step is not drawn if it sends no message, or if one has no price.":
  "不发送消息的步，以及含有无耗时数据消息的步，不予绘制。"
"A step with '>' or '?' has a message without a price. It is not ranked, and may cost less.":
  "带“>”或“?”的步含有无耗时数据的消息，不参与排序，其开销可能更低。"
"Communication per token, at the same total load (us)":
  "相同总负载下每 token 的通信耗时 (µs)"
"Messages without a price": "没有耗时数据的消息"
"No layout is ranked, because every step has a message without a price.":
  "每一步都含有无耗时数据的消息，因此不对并行方案排序。"
"No layout is ranked, because none can hold the weights.":
  "所有并行方案都放不下权重，因此不予排序。"
"The step's messages are unknown, because none of its collectives could be read.":
  "该步的集合通信均无法识别，因此其消息未知。"
"tokens of all replicas": "所有副本的 token 总数"
"load": "负载"
"tokens": "token 数"
"the step in the scenario": "场景中的一步"
"usually hidden (~)": "通常被计算掩盖 (~)"
"This is the traffic of {engine}.": "以上是 {engine} 的通信。"
"This is the traffic of the msmodeling simulator. A server sends other messages, which --engine vllm-ascend lists.":
  "以上是 msmodeling 仿真器的通信。推理服务发送的消息与此不同，可用 --engine vllm-ascend 列出。"
"This is the traffic that the scenario lists.":
  "以上是场景文件所列的通信。"
"It is that of the chip {family}. Name another with --device-name.":
  "按 {family} 芯片计算。可用 --device-name 指定其他芯片。"
"These parts of the model are not counted: {parts}.":
  "模型的以下部分未计入：{parts}。"
"These operators may communicate, but are not known, so the total is a lower bound: {operators}.":
  "以下算子可能含有通信但无法识别，因此总耗时只是下限：{operators}。"
"A message with ~ usually runs behind compute, so it may not make the step longer.":
  "带 ~ 的消息通常与计算重叠，不一定增加每步耗时。"
"{layout} is not ranked, because each device would hold at least {size} GiB.":
  "{layout} 的每个设备至少需要 {size} GiB，因此不参与排序。"
"With {layout}, the weights do not fit: each device would hold at least {size} GiB.":
  "{layout} 放不下权重：每个设备至少需要 {size} GiB。"
"A device has {memory} GiB.": "每个设备有 {memory} GiB。"
"A device is assumed to have {memory} GiB, which --device-memory changes.":
  "假定每个设备有 {memory} GiB，可用 --device-memory 修改。"
"Weights count with {bits} bits, which --weight-bits changes.":
  "权重按 {bits} 位计算，可用 --weight-bits 修改。"
"Some prices come from rows that were measured with {conditions}.":
  "部分耗时取自在以下条件下测得的数据：{conditions}。"
"The load is the tokens of all replicas together. A layout with fewer replicas has more tokens in each.":
  "负载是所有副本的 token 总数。副本较少的布局，每个副本的 token 更多。"
"A star marks the lowest time in each column.": "星号标出每列中最低的耗时。"
"Up to {batch} tokens are taken as decode, with one sequence for each token.":
  "不超过 {batch} 个 token 时按 decode 计算，每个 token 属于一个序列。"
"More than {batch} tokens are taken as the prefill of one sequence.": "超过 {batch} 个 token 时按单个序列的 prefill 计算。"
"--sequences changes this.": "可用 --sequences 更改。"
