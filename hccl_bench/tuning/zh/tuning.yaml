"A gain is the share of a step's communication time that is saved. Each case is weighted by calls_per_step.":
  "收益是每步通信耗时中节省的比例。各用例按 calls_per_step 加权。"
"A gain is the share of the time that is saved when each case is sent once, so large sizes count most. To tune for your model, give calls_per_step in a scenario.":
  "收益是每个用例各发送一次时节省的耗时比例，因此大数据量的权重最高。如需针对你的模型调优，请在场景文件中给出 calls_per_step。"
"candidate": "候选设置"
"confirmed: {gain}": "已确认：{gain}"
"Each of these is tried with fresh workers, which measure {cases}. To confirm the best one, the workers start {fewest} to {most} more times.":
  "每一项都用新启动的工作进程测量 {cases}。为确认最优项，工作进程还要再启动 {fewest} 至 {most} 次。"
"gain in the first run": "初测收益"
"In {pairs} fresh pairs of runs, the time fell from {before} us to {after} us. The gain's 95% interval is {low} to {high}.":
  "在 {pairs} 对重新测量的运行中，耗时从 {before} µs 降至 {after} µs。收益的 95% 置信区间为 {low} 至 {high}。"
"Its worst loss is {loss}, in {case}.": "最大损失为 {loss}，出现在 {case}。"
"Keep the defaults. Every candidate is ruled out.": "请保持默认设置。所有候选设置均已排除。"
"Keep the defaults. No working candidate gains {least} or more.":
  "请保持默认设置。没有可用的候选设置达到 {least} 的收益。"
"Keep the defaults. What looked like a gain did not hold in fresh runs.":
  "请保持默认设置。初测的收益在重新测量时未能复现。"
"measured once": "仅测量一次"
"No case is slower.": "没有用例变慢。"
"no useful gain": "无明显收益"
"not confirmed: {gain}": "未能确认：{gain}"
"not measured": "未测量"
"outcome": "结果"
"Recommended settings": "推荐设置"
"Ruled out": "已排除"
"ruled out": "已排除"
"Secret values are hidden here. The shell file of --output holds the real ones.":
  "敏感值在此已隐藏，真实值保存在 --output 生成的 shell 文件中。"
"the defaults": "默认设置"
"The tuning did not finish, so it recommends nothing.":
  "调优未完成，因此没有推荐设置。"
"The vendor supports AIV mode only for inference, and not when several communicators work at the same time. It also takes vector cores from compute, which this measurement does not see.":
  "厂商仅在推理场景支持 AIV 模式，且不支持多个通信域同时工作。该模式还会占用计算所需的向量核，本次测量反映不出这一影响。"
"Tuning": "调优"
"Use {settings}. It gains {gain} over the defaults.":
  "建议使用 {settings}，相比默认设置收益为 {gain}。"
"Every communicator holds twice HCCL_BUFFSIZE megabytes of device memory. vllm-ascend gives every group but the experts' a size of its own, so there this value does not reach tensor parallelism.":
  "每个通信域占用的设备内存是 HCCL_BUFFSIZE 的两倍（单位 MB）。vllm-ascend 会为专家通信组以外的通信组单独指定大小，因此在其中该值对张量并行不起作用。"
"The cost in memory": "内存开销"
"With {settings}, each communicator takes {memory} of every device, which is {more} more than with the defaults.":
  "使用 {settings} 时，每个通信域在每个设备上占用 {memory}，比默认设置多 {more}。"
