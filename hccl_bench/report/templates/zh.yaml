# The Chinese of each phrase on a page. tests/test_language.py keeps it in step with the code.
" and ": " 和 "
"'ok' means that no wrong data was found, not that the speed is good.":
  "“正确”只表示未发现数据错误，不代表速度达标。"
", ": "，"
"--scenario writes the sweep that measures them.": "用 --scenario 可生成测量这些消息的场景文件。"
"1 case failed in the new runs, and the base runs have no time for it either":
  "新结果中有 1 个用例失败，基线中也没有它的耗时"
"1 link": "1 条链路"
"95% interval": "95% 置信区间"
"95% interval (±)": "95% 置信区间 (±)"
"; ": "；"
"A curve is unsure if it changed by more than the threshold, but noise could explain that.":
  "“不确定”表示曲线的变化超过了阈值，但可能由噪声造成。"
"A darker cell is a slower link. Grey pairs were not measured.":
  "颜色越深，链路越慢。灰色表示未测量。"
"A dashed line marks the first run after a lasting change.":
  "虚线标出跳变后的第一次运行。"
"A fused operator counts as the plain collectives that it replaces.":
  "融合算子按它所替代的普通集合通信计算。"
"A gain is the share of a step's communication time that is saved. Each case is weighted by calls_per_step.":
  "收益是每步通信耗时中节省的比例。各用例按 calls_per_step 加权。"
"A gain is the share of the time that is saved when each case is sent once, so large sizes count most. To tune for your model, give calls_per_step in a scenario.":
  "收益是每个用例各发送一次时节省的耗时比例，因此大数据量的权重最高。如需针对你的模型调优，请在场景文件中给出 calls_per_step。"
"A lasting change at {run}, {date}": "跳变：{run}，{date}"
"A late rank's delay lowers the bandwidth of its links. Their ratios do not include that delay.":
  "迟到 rank 的延迟会拉低其链路的带宽，耗时比中已扣除这段延迟。"
"A longer list, of {count} events": "更长的列表（{count} 个事件）"
"A positive margin means that the result is better than its limit.":
  "裕量为正表示结果优于限值。"
"A ratio above 1 means that the new runs are slower. The grey band is the threshold of {percent:g}%.":
  "比值大于 1 表示新结果更慢。灰色区域是 {percent:g}% 的阈值范围。"
"A requirement passes only if the whole interval meets its limit.":
  "只有整个置信区间都满足限值，验收项才算通过。"
"A row that has no interval is judged by its measured value.":
  "没有置信区间的行按实测值判定。"
"A peak that is bound by the host says nothing about the links; use --timing device.": "受主机下发速度限制的峰值不能反映链路性能；请使用 --timing device。"
"A share above 100% can mean that these hosts are not wired like the named device.":
  "比例超过 100%，可能说明这些主机的组网与所指定的设备型号不同。"
"A stall is a call, or a pause between two calls, that takes over {factor} times as long as usual, and at least {seconds} s longer.":
  "卡顿是指一次调用或两次调用之间的间隔超过通常耗时的 {factor} 倍，且至少多出 {seconds} 秒。"
"A star marks the lowest time in each column.": "星号标出每列中的最低耗时。"
"A step is not drawn if it sends no message, or if the database lacks one of its messages.":
  "不发送消息的步，以及数据库中缺少其消息的步，不予绘制。"
"A step with '>' or '?' has a message without a time.":
  "带“>”或“?”的步含有没有耗时数据的消息。"
"A step with '>' or '?' needs a message that the database lacks. It is not ranked, and may cost less.":
  "带“>”或“?”的步含有数据库中缺少的消息，不参与排序，其开销可能更低。"
"A third party measured this on an {family} at {conditions} ({origin}).":
  "第三方在 {family} 上以 {conditions} 测得（{origin}）。"
"Acceptance": "验收"
"added": "补测"
"algorithm bandwidth (GB/s)": "算法带宽 (GB/s)"
"algorithm bandwidth of at least {limit} GB/s": "算法带宽不低于 {limit} GB/s"
"All numbers": "全部数据"
"All settings are at their defaults.": "全部为默认设置。"
"All {calls} calls gave right results in {time}.": "{time} 内共调用 {calls} 次，结果全部正确。"
"any": "任意"
"at least {limit}% of the nominal bandwidth": "不低于标称带宽的 {limit}%"
"At most {count} combinations are shown.": "最多显示 {count} 种组合。"
"At {run}, {changes}.": "在运行 {run} 中，{changes}。"
"at {size}": "数据量 {size}"
"backend": "后端"
"base": "基线"
"base time (µs)": "基线耗时 (µs)"
"Base: {run}": "基线：{run}"
"bus bandwidth (GB/s)": "总线带宽 (GB/s)"
"bus bandwidth of at least {limit} GB/s": "总线带宽不低于 {limit} GB/s"
"call (us)": "单次耗时 (µs)"
"calls": "调用次数"
"Calls of {curve}": "{curve} 的调用"
"candidate": "候选设置"
"cases": "用例数"
"Cases that could not be compared": "无法对比的用例"
"Cases that failed or were never reached: {count}.": "失败或未执行到的用例：{count} 个。"
"Cases with noisy times: {count:,}.": "耗时噪声大的用例：{count:,} 个。"
"Cases with wrong data: {count}": "数据错误的用例：{count} 个"
"Cases with wrong data: {count}.": "数据错误的用例：{count} 个。"
"Cases: {total} in all ({parts}).": "共 {total} 个用例（{parts}）。"
"ceiling": "理论上限"
"change": "耗时变化"
"change in time": "耗时变化"
"chip": "芯片"
"cold cache": "冷缓存"
"collective": "集合通信"
"Collective communication report: {names}": "集合通信报告：{names}"
"command": "命令"
"communication alone (µs)": "单独通信 (µs)"
"Communication in one step of {model} (us)": "{model} 每步的通信耗时 (µs)"
"communication per step (µs)": "每步通信耗时 (µs)"
"Communication per token (us)": "每 token 的通信耗时 (µs)"
"communication per token (µs)": "每 token 通信耗时 (µs)"
"Communication takes more than {time} us a step, because some messages have no time. Compute is not counted.":
  "部分消息没有耗时数据，因此每步通信耗时大于 {time} µs。不含计算耗时。"
"Communication takes {time} us a step. Compute is not counted.":
  "每步通信耗时 {time} µs。不含计算耗时。"
"Comparison": "对比"
"complete": "已完成"
"compute alone (µs)": "单独计算 (µs)"
"Compute is not counted.": "不含计算耗时。"
"confirmed: {gain}": "已确认：{gain}"
"Coverage and interpolation error of {name}": "{name} 的覆盖范围与插值误差"
"crash, hang or error": "崩溃、挂死或报错"
"curve": "曲线"
"Curves": "曲线"
"Curves of the newest run, {run}, that are slower, wrong or failed: {count} of {total}.":
  "最新一次运行 {run} 共 {total} 条曲线，其中 {count} 条变慢、数据错误或失败。"
"Curves over time": "曲线随时间的变化"
"Curves that are slower by more than {threshold:g}%: {slower} of {total}.":
  "共 {total} 条曲线，其中 {slower} 条变慢超过 {threshold:g}%。"
"Curves that do not have the second figure are drawn only in the plot of times.":
  "没有第二项指标的曲线只画在耗时图中。"
"Curves with a lasting change of more than {threshold:g}% in these {runs:,} runs: {stepped} of {curves}.":
  "在这 {runs:,} 次运行的 {curves} 条曲线中，有 {stepped} 条出现超过 {threshold:g}% 的跳变。"
"Curves with noisy times ({count})": "耗时噪声大的曲线（{count}）"
"Curves with too few runs to tell: {count}.": "运行次数太少、无法判断的曲线：{count} 条。"
"data check": "数据校验"
"device": "设备"
"device {number}": "设备 {number}"
"devices": "设备数"
"Diagnosis": "诊断"
"Diagnosis of {run}": "{run} 的诊断"
"Diagnosis: {name}": "诊断：{name}"
"drift": "漂移"
"Drops in bandwidth ({count})": "带宽骤降（{count}）"
"dtype": "数据类型"
"Each measurement ({shown:,} of {total:,})": "各项测量结果（共 {total:,} 项，列出 {shown:,} 项）"
"Each of these is tried with fresh workers, which measure {cases} cases. To confirm the best one, the workers start {fewest} to {most} more times.":
  "每一项都用新启动的工作进程测量 {cases} 个用例。为确认最优项，工作进程还要再启动 {fewest} 至 {most} 次。"
"the drift between runs is unknown; give several runs for each side, joined by commas":
  "运行之间的漂移未知；如需测量，请为每一侧提供多次运行，用逗号连接"
"Errors ({count})": "错误（{count}）"
"Events": "事件"
"Every communicator holds twice HCCL_BUFFSIZE megabytes of device memory.":
  "每个通信域占用的设备内存是 HCCL_BUFFSIZE 的两倍（单位 MB）。"
"Every link, with the slowest first": "全部链路（最慢的在前）"
"exact row": "精确命中"
"FAIL": "不通过"
"failed": "失败"
"Failed ({count})": "失败（{count}）"
"failed in some of the new runs": "在部分新运行中失败"
"failed or never reached": "失败或未执行到"
"faster": "变快"
"fastest (GB/s)": "最快 (GB/s)"
"Fastest algorithm for {curve}": "{curve} 的最快算法"
"Fastest setting for {curve}": "{curve} 的最快设置"
"Fusing is faster at every M that was measured, by a factor of {times}.":
  "在测量的每个 M 下融合都更快，加速比为 {times}。"
"Fusing is faster from M = {rows}, by a factor of {times}.":
  "从 M = {rows} 起融合更快，加速比为 {times}。"
"Fusing is not clearly faster at M = {rows}, the largest that was measured.":
  "在测量的最大规模 M = {rows} 下，融合没有明显更快。"
"gain in the first run": "初测收益"
"grid": "拓扑网格"
"group": "通信组"
"group {ranks}": "通信组 {ranks}"
"Heat map of the links. Grey pairs were not measured.":
  "链路热力图。灰色表示未测量。"
"hidden": "掩盖比例"
"hidden share of the shorter part": "较短部分的掩盖比例"
"hidden: the share of the shorter part (compute or communication) that adds no time. A question mark means that the times are too noisy to tell.":
  "掩盖比例：计算与通信中较短的一方有多大比例没有增加总耗时。问号表示噪声太大，无法判断。"
"Highest bus bandwidth": "最高总线带宽"
"History": "历史趋势"
"host": "主机"
"host {host} ({ranks})": "主机 {host}（{ranks}）"
"host-bound": "受主机下发限制"
"host-bound: this is mostly the host's time to launch the call. The device is faster, and --timing device gives its own time.":
  "受主机下发限制：该耗时主要是主机下发调用的时间。设备实际更快，用 --timing device 可测得设备自身的耗时。"
"Hosts": "主机"
"hosts": "主机"
"Hosts, versions and settings ({run})": "主机、版本与设置（{run}）"
"How it was measured": "测量方式"
"How to repeat this": "如何复现"
"imbalance": "不均衡度"
"imbalance: the load of the busiest rank divided by the mean. That rank's number follows the @.":
  "不均衡度：最繁忙的 rank 的负载除以平均负载。@ 之后是该 rank 的编号。"
"In {pairs} fresh pairs of runs, the time fell from {before} us to {after} us. The gain's 95% interval is {low} to {high}.":
  "在 {pairs} 对重新测量的运行中，耗时从 {before} µs 降至 {after} µs。收益的 95% 置信区间为 {low} 至 {high}。"
"Inconclusive.": "无法判定。"
"interpolated": "插值"
"interrupted": "已中断"
"Is this normal?": "结果是否正常？"
"it failed ({reason})": "它运行失败（{reason}）"
"it has no bus bandwidth; use min_algbw_gb_s or max_time_us":
  "它没有总线带宽；请改用 min_algbw_gb_s 或 max_time_us"
"it ran on the CPU, and nominal figures describe other hardware":
  "它在 CPU 上运行，而标称值描述的是其他硬件"
"it was skipped ({reason})": "它被跳过（{reason}）"
"Its worst loss is {loss}, in {case}.": "最大损失为 {loss}，出现在 {case}。"
"Keep the defaults. Every candidate is ruled out.": "请保持默认设置。所有候选设置均已排除。"
"Keep the defaults. No working candidate gains {least} or more.":
  "请保持默认设置。没有可用的候选设置达到 {least} 的收益。"
"Keep the defaults. What looked like a gain did not hold in fresh runs.":
  "请保持默认设置。初测的收益在重新测量时未能复现。"
"largest message": "最大消息"
"launch time (µs)": "下发耗时 (µs)"
"launcher": "启动方式"
"layout": "并行方案"
"Layouts that are left out": "未纳入的并行方案"
"Links": "链路"
"links": "链路数"
"lookup": "查表方式"
"lowest time per token": "每 token 耗时最低"
"margin": "裕量"
"mean error": "平均误差"
"measured": "实测值"
"measured once": "仅测量一次"
"measured with": "测量条件"
"median (GB/s)": "中位数 (GB/s)"
"message": "消息大小"
"Messages that the database lacks": "数据库中缺少的消息"
"name": "名称"
"Name another device with --device-name.": "可用 --device-name 指定其他设备。"
"new": "新结果"
"new time (µs)": "新耗时 (µs)"
"new time / base time": "新耗时 / 基线耗时"
"New: {run}": "新结果：{run}"
"no": "否"
"No call was checked.": "没有任何调用经过校验。"
"No case is slower.": "没有用例变慢。"
"No curve has the {count} runs that it takes to find a lasting change.":
  "发现跳变至少需要 {count} 次运行，没有曲线达到这个次数。"
"No curve of {run} can be judged, because a curve needs {count} earlier runs.":
  "{run} 的曲线都无法判定，因为每条曲线需要 {count} 次更早的运行。"
"No diagnosis was run, so single links were not examined.":
  "未运行诊断，因此没有逐条检查链路。"
"no further setting": "无额外设置"
"No fused operator was measured.": "未测量融合算子。"
"no group of this size ran within this host": "该主机内没有运行过此规模的通信组"
"No layout can be ranked, because every step has a message that the database lacks.":
  "每一步都有数据库中缺少的消息，因此无法为并行方案排序。"
"No message is sent, because no device shares its work with another.":
  "没有设备与其他设备分担工作，因此不发送消息。"
"No recorded version, setting, host or tag changed there.":
  "该处记录的版本、设置、主机和标签都没有变化。"
"No regression.": "无性能回退。"
"no useful gain": "无明显收益"
"noisy": "噪声大"
"none": "无"
"not confirmed: {gain}": "未能确认：{gain}"
"not found": "未命中"
"not measured": "未测量"
"Note: {note}.": "注意：{note}。"
"Nothing stands out among {ranks} ranks and {links}: no rank, host or link is slow, and no rank is late or stalls.":
  "{ranks} 个 rank 和 {links}均未见异常：没有慢 rank、慢主机或慢链路，也没有 rank 迟到或卡顿。"
"number of sizes": "数据点数"
"off": "未校验"
"ok": "正确"
"On an A2's HCCS mesh, N ranks use only N - 1 links, so a small group has a low ceiling.":
  "在 A2 的 HCCS 全互联中，N 个 rank 只用到 N - 1 条链路，因此小通信组的上限较低。"
"On an A3, traffic between the two dies of a module does not count against HCCS's ceiling.":
  "在 A3 上，同一模组两个 die 之间的流量不受 HCCS 上限的约束。"
"one case": "单个用例"
"one dense layer": "一个稠密层"
"one end": "一端"
"one expert layer": "一个专家层"
"one token": "每个 token"
"only in the base runs": "仅基线中有"
"only in the new runs": "仅新结果中有"
"Only the fused form was measured.": "只测量了融合形式。"
"other end": "另一端"
"outcome": "结果"
"overlap {shape}": "重叠 {shape}"
"part": "部分"
"PASS": "通过"
"Pass --db to look up the times of these messages, or --scenario to measure them.":
  "用 --db 可查询这些消息的耗时，用 --scenario 可测量它们。"
"past the end of the new log": "新日志在此之前已结束"
"peak": "峰值"
"peak bus bandwidth (GB/s)": "峰值总线带宽 (GB/s)"
"planned": "已计划"
"Plots by number of devices": "随设备数的变化"
"Plots by size": "随数据量的变化"
"Problems that the diagnosis found: {count}.": "诊断发现的问题：{count} 个。"
"published": "公开数据"
"purpose": "用途"
"rank": "rank"
"rank {n}": "rank {n}"
"rank {rank}": "rank {rank}"
"rank {rank} (host {host}, {device})": "rank {rank}（主机 {host}，{device}）"
"ranks {n}": "rank {n}"
"ranks {ranks}": "rank {ranks}"
"ratio to the median time": "与耗时中位数之比"
"ratio to the tier's usual time": "与本层级典型耗时之比"
"ratio to the time at the start": "与开始时耗时之比"
"Ratios by size": "各数据量的耗时比"
"reason": "原因"
"Recommended settings": "推荐设置"
"Regression.": "性能回退。"
"remarks and tags": "备注与标签"
"requirement": "验收项"
"Requirement {number}: {explanation}": "验收项 {number}：{explanation}"
"Requirements": "验收项"
"requirements met": "达标项数"
"root {rank}": "根 rank {rank}"
"Ruled out": "已排除"
"ruled out": "已排除"
"run": "运行"
"Run this command with the settings that are listed above.":
  "使用上面列出的设置运行此命令。"
"running": "运行中"
"Runs": "运行列表"
"Runs that could not be read": "无法读取的运行"
"Runs that could not be read: {count}.": "无法读取的运行：{count} 次。"
"same": "持平"
"Save the requirements as {file}.": "将验收项保存为 {file}。"
"scheduling": "调度方式"
"Secret values are hidden here. The shell file of --output holds the real ones.":
  "敏感值在此已隐藏，真实值保存在 --output 生成的 shell 文件中。"
"settings": "设置"
"share": "占比"
"share of nominal bandwidth": "占标称带宽的比例"
"Shortest time": "最短耗时"
"shortest time (us)": "最短耗时 (µs)"
"Since the run before it, {changes}.": "与上一次运行相比，{changes}。"
"size": "数据量"
"size (bytes)": "数据量（字节）"
"size at half of the peak": "达到峰值一半的数据量"
"sizes": "数据量范围"
"skew {skew}": "倾斜 {skew}"
"skipped": "已跳过"
"Skipped ({count})": "已跳过（{count}）"
"slowdown": "并发减速"
"slowdown: the time when all groups run at once, divided by the time of one group alone.":
  "并发减速：所有通信组同时运行的耗时除以单个通信组单独运行的耗时。"
"slowdowns": "相互减速"
"slowdowns: how many times as long each part takes when both run together. The first figure is for compute, and the second is for communication.":
  "相互减速：计算与通信同时运行时，各自耗时是单独运行时的多少倍。前一个数是计算，后一个数是通信。"
"slower": "变慢"
"slowest (GB/s)": "最慢 (GB/s)"
"slowest call (us)": "最慢一次 (µs)"
"Small messages took about {us} us.": "小消息耗时约 {us} µs。"
"smallest message": "最小消息"
"Soak test: {name}": "长稳测试：{name}"
"Some cases are missing or may be slower, so measure them again.":
  "部分用例缺失或可能变慢，请重新测量。"
"some database rows have an unknown timing mode; make sure that both sides used the same mode":
  "数据库中部分行的计时方式未知；请确认两侧使用了相同的计时方式"
"Some times are the host's time to launch the calls, so the links may be faster.":
  "部分耗时是主机下发调用的时间，因此链路实际可能更快。"
"stall": "卡顿"
"stalls": "卡顿次数"
"Stalls: {stalls}. Crashes, hangs and errors: {faults}.":
  "卡顿 {stalls} 次。崩溃、挂死和报错 {faults} 次。"
"Start this command as {ranks} ranks on the same hosts, with the settings that are listed above.":
  "在相同的主机上，使用上面列出的设置，以 {ranks} 个 rank 启动此命令。"
"started": "开始时间"
"status": "状态"
"step (us)": "每步耗时 (µs)"
"still rising": "仍在上升"
"Summary": "摘要"
"symmetric memory": "对称内存"
"table": "表"
"tags": "标签"
"The ceiling comes from msmodeling's nominal link speeds. The percentage is the peak's share of it.":
  "理论上限是 msmodeling 的标称链路速率所允许的最大值，百分比是峰值占上限的比例。"
"The communication of {model}": "{model} 的通信开销"
"The cost of a step is unknown, because none of its messages has a time.":
  "所有消息都没有耗时数据，因此每步开销未知。"
"The data of some rows was not checked.": "部分行的数据未经校验。"
"the defaults": "默认设置"
"The diagnosis did not finish.": "诊断未完成。"
"The diagnosis did not finish: {error}.": "诊断未完成：{error}。"
"The diagnosis found {count} problems.": "诊断发现 {count} 个问题。"
"The drift is how much longer a call took in the last quarter of the soak than in the first.":
  "漂移是长稳测试最后四分之一时段的调用耗时比最初四分之一时段增加的比例。"
"The fastest settings and algorithms ({count})": "最快的设置和算法（{count}）"
"The figures are bus bandwidth in GB/s. They are only hints, and do not decide pass or fail.":
  "表中数值为总线带宽，单位 GB/s。它们仅供参考，不作为是否通过的依据。"
"The link between hosts {one} and {other} ({ranks}) is slow: it takes {ratio} times as long as a healthy one.":
  "主机 {one} 与 {other}（{ranks}）之间的链路较慢：耗时是正常链路的 {ratio} 倍。"
"The link between {one} and {other} is slow: it takes {ratio} times as long as a healthy one.":
  "{one}与 {other}之间的链路较慢：耗时是正常链路的 {ratio} 倍。"
"the links of {ranks} were not measured; fix the stalls, then diagnose again":
  "{ranks} 的链路未测量；请先解决卡顿，再重新诊断"
"The lowest communication time per token is {time} us, with {step}. Compute is not counted.":
  "每 token 通信耗时最低为 {time} µs，对应 {step}。不含计算耗时。"
"The measured cost of a step": "实测的每步开销"
"the median of the cases": "各用例的中位数"
"the nearest size in the runs is {size} ({exact} bytes)":
  "运行结果中最接近的数据量是 {size}（{exact} 字节）"
"The newest run: {run}, {date}": "最新一次运行：{run}，{date}"
"the nominal bandwidth of its tier is not known; measure or import with --config":
  "其层级的标称带宽未知；测量或导入时请加上 --config"
"The plot shows the median time of a call, by rank 0's clock. Throttling shows as a lasting rise.":
  "图中是单次调用耗时的中位数，以 rank 0 的时钟为准。降频表现为耗时持续升高。"
"the run ended first": "运行提前结束"
"the runs do not say which host they are from; import each host's log with --tag host=NAME":
  "运行结果未注明来自哪台主机；导入每台主机的日志时请加上 --tag host=NAME"
"the runs have no row of this collective on this number of devices":
  "运行结果中没有该集合通信在此设备数下的数据"
"the runs have this case only with another {column} ({values})":
  "运行结果中该用例的 {column} 取值不同（{values}）"
"The shaded bands are 95% intervals. They are drawn from half the time to twice the time at most.":
  "阴影带为 95% 置信区间，最多画到耗时的一半至两倍。"
"The simulator adds the times of the two parts, and that sum is off by {error}.":
  "仿真器把两部分的耗时直接相加，其偏差为 {error}。"
"The simulator also reads {tables}, which have no rows.":
  "仿真器还会读取 {tables}，但这些表没有数据。"
"The simulator finds a time only for these groups, and between these sizes. To find the error, each size is left out in turn, and its time is predicted by the simulator's rule.":
  "仿真器只能查到这些通信组在此消息大小范围内的耗时。误差用留一法得出：依次去掉每个数据点，再按仿真器的规则预测它的耗时。"
"The soak has not run its full time.": "长稳测试未跑满设定的时长。"
"the step in the simulator's trace": "仿真器 trace 中的一步"
"The sum of the messages in one step of {model} (bytes)":
  "{model} 每步的消息总量（字节）"
"The times show only that the change came somewhere from run {first} to run {last}.":
  "仅凭耗时，只能确定跳变发生在运行 {first} 到 {last} 之间。"
"The tuning did not finish, so it recommends nothing.":
  "调优未完成，因此没有推荐设置。"
"The two ends of each link sent each other {size} bytes, while other pairs did the same. The bandwidth is for one direction.":
  "每条链路的两端互发 {size} 字节，其他 rank 对也同时收发。带宽为单向带宽。"
"The vendor supports AIV mode only for inference, and not when several communicators work at the same time. It also takes vector cores from compute, which this measurement does not see.":
  "厂商仅在推理场景支持 AIV 模式，且不支持多个通信域同时工作。该模式还会占用计算所需的向量核，本次测量反映不出这一影响。"
"the whole step": "整步"
"The {count} slowest links (the JSON output has all of them)":
  "最慢的 {count} 条链路（全部链路见 JSON 输出）"
"There are {count:,} more.": "另有 {count:,} 条。"
"There are {count} more, which --output FILE.json lists.":
  "另有 {count} 条，可用 --output FILE.json 查看。"
"There are {total} events in all, and these are the first of each kind. The page and the journal list more.":
  "共 {total} 个事件，这里列出每类中最早的几个。页面和运行日志中有更多记录。"
"These are stored results. This command measures the requirements again.":
  "以上是已保存的结果。下面的命令会重新测量这些验收项。"
"These figures were measured on the CPU. They say nothing about an NPU or a GPU.":
  "这些数据在 CPU 上测得，不能反映 NPU 或 GPU 的性能。"
"They were measured on a CPU, and say nothing about an NPU.":
  "这些数据在 CPU 上测得，不能反映 NPU 的性能。"
"tier": "层级"
"tier {tier}": "层级 {tier}"
"tier {tier} has a single link, so there is nothing to compare it to":
  "层级 {tier} 只有一条链路，没有可比较的对象"
"Tiers are those of the grid {grid}.": "层级按拓扑网格 {grid} 划分。"
"Tiers are those of {device}, whose grid is {grid}.":
  "层级按 {device} 划分，其拓扑网格为 {grid}。"
"time (us)": "耗时 (µs)"
"time (µs)": "耗时 (µs)"
"time of at most {limit} us": "耗时不超过 {limit} µs"
"time of day, starting on {date}": "时刻（从 {date} 起）"
"Times are those of {device} in {folder}.": "耗时取自 {folder} 中 {device} 的数据。"
"Times that were marked noisy: {count} of {all}.": "共 {all} 个耗时，其中 {count} 个噪声大。"
"timing": "计时方式"
"tokens of one replica": "单个副本的 token 数"
"tokens: {count}": "token 数：{count}"
"too few runs": "运行次数不足"
"Tuning": "调优"
"unknown": "未知"
"unset": "未设置"
"unsure": "不确定"
"Use {settings}. It gains {gain} over the defaults.":
  "建议使用 {settings}，相比默认设置收益为 {gain}。"
"usual drift": "正常漂移"
"verdict": "结论"
"versions": "版本"
"Warnings ({count})": "警告（{count}）"
"weakest requirement": "最差的验收项"
"What else differs": "其他差异"
"What failed": "未通过的原因"
"What fusing gains": "融合的收益"
"what happened": "情况"
"What was measured": "测量对象"
"Where bandwidth was still rising at the last size, larger sizes (-e) give a higher peak.":
  "如果带宽在最大数据量处仍在上升，增大数据量（-e）可得到更高的峰值。"
"with more than {count} ranks, only some pairs are measured, so one slow link can be missed":
  "超过 {count} 个 rank 时只抽样测量部分 rank 对，可能漏掉单条慢链路"
"with two hosts, a slow host looks the same as a slow network; add a third host":
  "只有两台主机时，无法区分是主机慢还是网络慢；请增加第三台主机"
"worst error": "最大误差"
"WRONG": "数据错误"
"wrong": "数据错误"
"wrong data": "数据错误"
"Wrong data ({count})": "数据错误（{count}）"
"Wrong data in {case}: {reason}.": "{case} 数据错误：{reason}。"
"wrong result": "结果错误"
"wrong results": "错误次数"
"yes": "是"
"zero copy": "零拷贝"
"{case} gave wrong data: {reason}.": "{case} 数据错误：{reason}。"
"{case} is too close to tell. It measured {value}, but its interval of {interval} includes the limit ({limit}). Measure again with a smaller --precision and a larger --time-budget.":
  "{case} 过于接近限值，无法判定。实测值为 {value}，但其置信区间 {interval} 包含限值（{limit}）。请减小 --precision、增大 --time-budget 后重新测量。"
"{case} measured {value}, which meets the limit ({limit}) by {by}.":
  "{case} 实测值为 {value}，满足限值（{limit}），裕量 {by}。"
"{case} measured {value}, which misses the limit ({limit}) by {by}.":
  "{case} 实测值为 {value}，未达到限值（{limit}），相差 {by}。"
"{case} on {host}": "{case}（主机 {host}）"
"{case} was not measured: {why}.": "{case} 未测量：{why}。"
"{case}: {limit}": "{case}：{limit}"
"{collective} of {sizes} on {devices} devices at tier {tier}: {reason}":
  "{collective}，消息大小 {sizes}，{devices} 个设备，层级 {tier}：{reason}"
"{count:,} cases failed in the new runs, and the base runs have no time for them either":
  "新结果中有 {count:,} 个用例失败，基线中也没有它们的耗时"
"{count:,} failed": "{count:,} 个失败"
"{count:,} links": "{count:,} 条链路"
"{count:,} more curves are not plotted.": "另有 {count:,} 条曲线未绘制。"
"{count:,} more curves are not shown here. The JSON output has their figures.":
  "另有 {count:,} 条曲线未在此显示，其数据见 JSON 输出。"
"{count:,} wrong": "{count:,} 个数据错误"
"{count:,} {status}": "{status} {count:,} 个"
"{count} devices": "{count} 个设备"
"{count} more plots are not drawn. Their numbers are below.":
  "另有 {count} 张图未绘制，其数据见下文。"
"{curve}: the bandwidth drops by {drop} from size {before} to size {after}":
  "{curve}：数据量从 {before} 增至 {after} 时，带宽下降 {drop}"
"{first} to {last}": "{first} 至 {last}"
"{host} is slow: its links to other hosts take {ratio} times as long as healthy ones.":
  "{host}较慢：它到其他主机的链路耗时是正常链路的 {ratio} 倍。"
"{host}, device {device} (rank {rank})": "{host}，设备 {device}（rank {rank}）"
"{host}, rank {rank}": "{host}，rank {rank}"
"{label}: {text}": "{label}：{text}"
"{low} to {high}": "{low} 至 {high}"
"{met} of {total}": "{met} / {total}"
"{model} on {device}, without compute": "{model} 在 {device} 上的通信（不含计算）"
"{name} went from {old} to {new}": "{name} 从 {old} 变为 {new}"
"{name}: {machine}, {timing} timing": "{name}：{machine}，计时方式 {timing}"
"{rank} arrives {delay} ms late at collectives: the others wait {ratio} times as long as it does.":
  "{rank}进入集合通信时迟到 {delay} ms：其他 rank 的等待时间是它的 {ratio} 倍。"
"{rank} is slow: {count} of its links take {ratio} times as long as healthy ones.":
  "{rank}较慢：它有 {count} 条链路的耗时是正常链路的 {ratio} 倍。"
"{requirement} (the worst of {count})": "{requirement}（{count} 项中最差的一项）"
"{sizes} ({size} usually takes {time} µs)": "{sizes}（{size} 通常耗时 {time} µs）"
"{time} fault: {detail}": "{time} 故障：{detail}"
"{time} stall on all ranks in {case}: it took {stall} ms, and {usual} ms is usual":
  "{time} 所有 rank 在 {case} 中卡顿：耗时 {stall} ms，通常为 {usual} ms"
"{time} stall on {ranks} ({hosts}) in {case}: the others waited {stall} ms, and {usual} ms is usual":
  "{time} {ranks}（{hosts}）在 {case} 中卡顿：其他 rank 等待了 {stall} ms，通常为 {usual} ms"
"{time} wrong result on {ranks} ({hosts}) in {case}: {detail}":
  "{time} {ranks}（{hosts}）在 {case} 中结果错误：{detail}"
"{verdict}. Requirements met: {met} of {total}.": "{verdict}。共 {total} 个验收项，达标 {met} 个。"
"{who} stalls: it stands still for {share:.0%} of the time, with no network involved, and the others run {ratio} times as much. Look for a CPU quota, or for other work on its cores.":
  "{who}存在卡顿：在不涉及网络时，它也有 {share:.0%} 的时间处于停顿，其他 rank 的有效运行时间是它的 {ratio} 倍。请检查是否有 CPU 配额，或其 CPU 核上是否有其他任务。"
"{winner} (the next best takes {lead} times as long)":
  "{winner}（次优者的耗时是它的 {lead} 倍）"
"{winner} (the next best takes {lead} times as long, which is within noise)":
  "{winner}（次优者的耗时是它的 {lead} 倍，差异在噪声范围内）"
"{wrong} of {calls} calls gave wrong results in {time}.":
  "{time} 内共调用 {calls} 次，其中 {wrong} 次结果错误。"
