" and ": " 和 "
"'ok' means that no wrong data was found, not that the speed is good.":
  "“正确”只表示未发现数据错误，不代表速度达标。"
"95% interval (±)": "95% 置信区间 (±)"
"A share above 100% can mean that these hosts are not wired like the named device.":
  "比例超过 100%，可能说明这些主机的组网与所指定的设备型号不同。"
"A third party measured this on an {family} at {conditions} ({origin}).":
  "第三方在 {family} 上以 {conditions} 测得（{origin}）。"
"added": "补测"
"algorithm bandwidth (GB/s)": "算法带宽 (GB/s)"
"All numbers": "全部数据"
"any": "任意"
"bus bandwidth (GB/s)": "总线带宽 (GB/s)"
"Cases with noisy times: {count:,}.": "耗时噪声大的用例：{count:,} 个。"
"Cases: {total} in all ({parts}).": "共 {total} 个用例（{parts}）。"
"ceiling": "理论上限"
"Collective communication report: {names}": "集合通信报告：{names}"
"communication alone (µs)": "单独通信 (µs)"
"compute alone (µs)": "单独计算 (µs)"
"Coverage and interpolation error of {name}": "{name} 的覆盖范围与插值误差"
"Curves that do not have the second figure are drawn only in the plot of times.":
  "没有第二项指标的曲线只画在耗时图中。"
"Curves with noisy times ({count})": "耗时噪声大的曲线（{count}）"
"data check": "数据校验"
"Diagnosis: {name}": "诊断：{name}"
"Drops in bandwidth ({count})": "带宽骤降（{count}）"
"Errors ({count})": "错误（{count}）"
"Failed ({count})": "失败（{count}）"
"Fastest algorithm for {curve}": "{curve} 的最快算法"
"Fastest setting for {curve}": "{curve} 的最快设置"
"Fusing is faster at every M that was measured, by a factor of {times}.":
  "在测量的每个 M 下融合都更快，加速比为 {times}。"
"Fusing is faster from M = {rows}, by a factor of {times}.":
  "从 M = {rows} 起融合更快，加速比为 {times}。"
"Fusing is not clearly faster at M = {rows}, the largest that was measured.":
  "在测量的最大规模 M = {rows} 下，融合没有明显更快。"
"hidden": "掩盖比例"
"hidden share of the shorter part": "较短部分的掩盖比例"
"hidden: the share of the shorter part (compute or communication) that adds no time. A question mark means that the times are too noisy to tell.":
  "掩盖比例：计算与通信中较短的一方有多大比例没有增加总耗时。问号表示噪声太大，无法判断。"
"Highest bus bandwidth": "最高总线带宽"
"host-bound": "受主机下发限制"
"host-bound: this is mostly the host's time to launch the call. The device is faster, and --timing device gives its own time.":
  "受主机下发限制：该耗时主要是主机下发调用的时间。设备实际更快，用 --timing device 可测得设备自身的耗时。"
"imbalance": "不均衡度"
"imbalance: the load of the busiest rank divided by the mean. That rank's number follows the @.":
  "不均衡度：最繁忙的 rank 的负载除以平均负载。@ 之后是该 rank 的编号。"
"Is this normal?": "结果是否正常？"
"largest message": "最大消息"
"launch time (µs)": "下发耗时 (µs)"
"mean error": "平均误差"
"no": "否"
"no further setting": "无额外设置"
"No fused operator was measured.": "未测量融合算子。"
"noisy": "噪声大"
"number of sizes": "数据点数"
"off": "未校验"
"On an A2's HCCS mesh, N ranks use only N - 1 links, so a small group has a low ceiling.":
  "在 A2 的 HCCS 全互联中，N 个 rank 只用到 N - 1 条链路，因此小通信组的上限较低。"
"On an A3, traffic between the two dies of a module does not count against HCCS's ceiling.":
  "在 A3 上，同一模组两个 die 之间的流量不受 HCCS 上限的约束。"
"Only the fused form was measured.": "只测量了融合形式。"
"peak": "峰值"
"peak bus bandwidth (GB/s)": "峰值总线带宽 (GB/s)"
"Plots by number of devices": "随设备数的变化"
"Plots by size": "随数据量的变化"
"published": "公开数据"
"share of nominal bandwidth": "占标称带宽的比例"
"Shortest time": "最短耗时"
"shortest time (us)": "最短耗时 (µs)"
"size at half of the peak": "达到峰值一半的数据量"
"Skipped ({count})": "已跳过（{count}）"
"slowdown": "并发减速"
"slowdown: the time when all groups run at once, divided by the time of one group alone.":
  "并发减速：所有通信组同时运行的耗时除以单个通信组单独运行的耗时。"
"NUMA nodes": "NUMA 节点"
"senders' shares": "各发送方的份额"
? "senders' shares: each sender's part of their summed speed, when they all start together. Of many senders, only the least and the most are shown, with the rank after the @."
: "各发送方的份额：所有发送方同时开始时，每个发送方在总速度中所占的比例。发送方较多时只显示最小和最大的份额，@ 之后是 rank 编号。"
"slowdowns": "相互减速"
"slowdowns: how many times as long each part takes when both run together. The first figure is for compute, and the second is for communication.":
  "相互减速：计算与通信同时运行时，各自耗时是单独运行时的多少倍。前一个数是计算，后一个数是通信。"
"They used hccl_test.": "测量工具为 hccl_test。"
"They timed a run of calls between two device events.": "计时方法：用两个设备事件对一串调用计时。"
"They timed each call between two device events. They give no size, so we assume it.":
  "计时方法：用两个设备事件对每次调用计时。来源未给出数据量，此处为假定值。"
"They timed each call between two device events, in turns with another collective.":
  "计时方法：与另一种集合通信交替执行，并用两个设备事件对每次调用计时。"
"They timed each call by the host's clock, which reads a little longer than our timing.":
  "计时方法：用主机时钟对每次调用计时，所得耗时比本工具略长。"
"The percentage beside a published figure is this run's share of it, at about the same size.":
  "公开数据旁的百分比是本次运行在相近数据量下与该数据之比。"
"Far below the published figure: {curves}. Look for a slow device or link with 'hccl-bench diagnose'.":
  "远低于公开数据：{curves}。请用 'hccl-bench diagnose' 查找慢设备或慢链路。"
"Small messages took about {us} us.": "小消息耗时约 {us} µs。"
"smallest message": "最小消息"
"still rising": "仍在上升"
"Summary": "摘要"
"table": "表"
"The ceiling comes from msmodeling's nominal link speeds. The percentage is the peak's share of it.":
  "理论上限是 msmodeling 的标称链路速率所允许的最大值，百分比是峰值占上限的比例。"
"The fastest settings and algorithms ({count})": "最快的设置和算法（{count}）"
"The figures are bus bandwidth in GB/s. They are only hints, and do not decide pass or fail.":
  "表中数值为总线带宽，单位 GB/s。它们仅供参考，不作为是否通过的依据。"
"The shaded bands are 95% intervals. They are drawn from half the time to twice the time at most.":
  "阴影带为 95% 置信区间，最多画到耗时的一半至两倍。"
"The simulator adds the times of the two parts, and that sum is off by {error}.":
  "仿真器把两部分的耗时直接相加，其偏差为 {error}。"
"The simulator also reads {tables}, which have no rows.":
  "仿真器还会读取 {tables}，但这些表没有数据。"
"The simulator finds a time only for these groups, and between these sizes. To find the error, each size is left out in turn, and its time is predicted by the simulator's rule.":
  "仿真器只能查到这些通信组在此消息大小范围内的耗时。误差用留一法得出：依次去掉每个数据点，再按仿真器的规则预测它的耗时。"
"unknown": "未知"
"Warnings ({count})": "警告（{count}）"
"What fusing gains": "融合的收益"
"Where bandwidth was still rising at the last size, larger sizes (-e) give a higher peak.":
  "如果带宽在最大数据量处仍在上升，增大数据量（-e）可得到更高的峰值。"
"worst error": "最大误差"
"WRONG": "数据错误"
"Wrong data ({count})": "数据错误（{count}）"
"yes": "是"
"{count:,} {status}": "{status} {count:,} 个"
"{count} more plots are not drawn. Their numbers are below.":
  "另有 {count} 张图未绘制，其数据见下文。"
"{curve}: the bandwidth drops by {drop} from size {before} to size {after}":
  "{curve}：数据量从 {before} 增至 {after} 时，带宽下降 {drop}"
"{low} to {high}": "{low} 至 {high}"
"{name}: {machine}, {timing} timing": "{name}：{machine}，计时方式 {timing}"
"{winner} (the next best takes {lead} times as long)":
  "{winner}（次优者的耗时是它的 {lead} 倍）"
"{winner} (the next best takes {lead} times as long, which is within noise)":
  "{winner}（次优者的耗时是它的 {lead} 倍，差异在噪声范围内）"
"{name} ended with an error: {error}": "{name} 因错误而结束：{error}"
"error": "错误"
