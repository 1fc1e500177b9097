"its peers in group {group}": "通信组 {group} 中的各对端"
"member {number} of group {group}": "通信组 {group} 的 {number} 号成员"
"No fault found: {share:.0%} of the time is transit and the calls' own cost.":
  "未发现问题：{share:.0%} 的时间用于传输和调用本身的开销。"
"A setting spoils these times.": "有设置影响了这些耗时。"
"The network is slow, which explains {share:.0%} of the communication time.":
  "网络较慢，可解释 {share:.0%} 的通信时间。"
"The calls are idle for {share:.0%} of the communication time.": "通信时间中有 {share:.0%} 处于空闲。"
"Waiting for a straggler takes {share:.0%} of the communication time.": "等待慢 rank 占通信时间的 {share:.0%}。"
"The last rank changes from call to call, so look for work that is spread unevenly.":
  "每次调用最后到达的 rank 各不相同，请检查负载是否不均衡。"
"The others wait for {ranks}.": "其他 rank 在等待 {ranks}。"
"{setting} on {ranks} differs from the other ranks, which must all agree.":
  "{ranks} 上的 {setting} 与其他 rank 不同，而各 rank 必须一致。"
"{setting} on {ranks} writes detailed logs, which slows every call.":
  "{ranks} 上的 {setting} 会写出详细日志，拖慢每次调用。"
"{setting} on {ranks} makes the host wait for every call.": "{ranks} 上的 {setting} 使主机等待每次调用完成。"
"{setting} on {ranks} makes calls take a slower path.": "{ranks} 上的 {setting} 使调用走较慢的路径。"
"The {transport} link from rank {rank} to {peer} moves {own} GB/s, and links like it move {like} GB/s.":
  "从 rank {rank} 到 {peer} 的 {transport} 链路带宽为 {own} GB/s，而同类链路为 {like} GB/s。"
"In all, {count:,} links are slow.": "共有 {count:,} 条慢链路。"
"One {operator} has {transit} us of transit, and the whole call takes {database} us in --db.":
  "一次 {operator} 的传输耗时为 {transit} us，而 --db 中整次调用只需 {database} us。"
"Every rank was there, so look for a host that is slow to launch the calls' tasks.":
  "所有 rank 都已到达，请检查是否有主机下发任务过慢。"
"Either a host is slow to launch its tasks, or a rank that was not profiled is late.":
  "可能是主机下发任务过慢，也可能是某个未采集的 rank 迟到。"
"In one call, a stream of rank {rank} waited {ms} ms for member {peer} of its group.":
  "在某次调用中，rank {rank} 的一条流等待其通信组的 {peer} 号成员达 {ms} ms。"
"The cause is unknown: this profile cannot explain {share:.0%} of the communication time.":
  "原因未知：这份 profile 无法解释 {share:.0%} 的通信时间。"
"The profiler does not split a fused kernel into computing, transit and waiting.":
  "profiler 不会把融合算子拆分为计算、传输和等待。"
"Sends and receives wait for their other end, as in the bubble of a pipeline.":
  "发送和接收在等待对端，例如流水线的空泡。"
"It may be waiting for ranks that were not profiled.": "这些时间可能是在等待未采集的 rank。"
"No rank is late, but the profiler did not record what the calls did in that time.":
  "没有 rank 迟到，但 profiler 未记录调用在这段时间内做了什么。"
"Some links are slower than others, but that costs little time.": "部分链路比其他链路慢，但影响很小。"
"The profile has no links that can be compared with each other.": "这份 profile 中没有可以相互比较的链路。"
"{low} to {high} GB/s on {name}": "{name} 为 {low} 至 {high} GB/s"
"The recorded links are even, at {speeds}.": "已记录的链路速度均匀：{speeds}。"
"Next, unset this on every rank, and record the job again.": "下一步：在所有 rank 上取消该设置，然后重新采集。"
"Next, stop the job, and test the links on the same hosts.": "下一步：停止作业，在相同的主机上测试链路。"
"Next, let the vendor's advisor look at the computing and the hosts. Then stop the job, and test the same devices without it.":
  "下一步：用厂商的 advisor 分析计算和主机侧；然后停止作业，单独测试这些设备。"
"Next, measure the same calls on the idle machine, and compare them with the profile.":
  "下一步：在空闲的机器上测量相同的调用，并与 profile 对比。"
"Next, see whether other settings of HCCL make these calls faster.": "下一步：试试其他 HCCL 设置能否加快这些调用。"
"Next, let the vendor's advisor look at the computing.": "下一步：用厂商的 advisor 分析计算部分。"
"Next, record every rank at Level1 or higher, and put all their folders into one.":
  "下一步：以 Level1 或更高级别采集所有 rank，并把它们的目录放到同一个目录下。"
"This profile lacks {ranks}.": "这份 profile 缺少 {ranks}。"
"If it has every rank already, give the size of the groups with --devices.":
  "如果已经包含所有 rank，请用 --devices 给出通信组的大小。"
"1 kernel": "1 个 kernel"
"{count:,} kernels": "{count:,} 个 kernel"
"and {count:,} more types": "以及另外 {count:,} 种"
"Communication in the profile of {ranks}": "{ranks} 的 profile 中的通信"
"data in transit": "数据传输"
"lost on slow links": "慢链路造成的损失"
"waiting for the last rank": "等待最后到达的 rank"
"idle inside calls": "调用内部的空闲"
"the calls' own cost": "调用本身的开销"
"sends and receives that wait for their other end": "发送和接收等待对端"
"fused kernels, with their computing": "融合算子（含计算）"
"not explained by this profile": "这份 profile 无法解释"
"A rank's {ms} ms of communication, in the profile of {ranks}": "每个 rank 平均 {ms} ms 通信时间的构成（{ranks}）"
"cause": "原因"
"total": "合计"
"operator": "算子"
"mean": "平均"
"The calls": "调用"
"one link": "单条链路"
"transit": "传输"
"waiting": "等待"
"idle": "空闲"
"The parts of one call": "单次调用的构成"
"last\nrank": "最后到达的\nrank"
"The typical call, and the longest one on any rank": "典型的调用，以及所有 rank 中最长的一次"
"median": "中位数"
"longest": "最长"
"One call in the profile, and what the machine can do": "profile 中的单次调用与机器的实测能力"
"times\nas long": "耗时\n倍数"
"kernel": "算子 kernel"
"shortest": "最短"
"Fused kernels: one call with its computing, and the wait for the last rank":
  "融合算子：含计算的单次调用，以及等待最后一个 rank 的时间"
"Fused kernels, whose time includes computing and waiting": "融合算子，其耗时包含计算和等待"
"The slowest {shown} of {count:,} links": "{count:,} 条链路中最慢的 {shown} 条"
"Every link": "全部链路"
"The links, while data moves on them": "各链路传输数据时的带宽"
"from rank": "本端 rank"
"to": "对端"
"transport": "链路类型"
"links like it": "同类链路"
"slow link": "慢链路"
"These kernels may be communication, but are not known and not counted: {kernels}.":
  "这些 kernel 可能是通信，但无法识别，未计入统计：{kernels}。"
"the sizes vary, so calls between two powers of two share a row with their median size":
  "数据量不固定，因此相邻两个 2 的幂之间的调用合为一行，并给出数据量的中位数"
"the profile records no group size, so it is taken from the links that a rank used":
  "profile 未记录通信组大小，因此根据 rank 用到的链路推断"
"the profile gives no group, so the ranks that ran it are taken as one":
  "profile 未给出通信组，因此把执行过它的 rank 视为同一组"
"the ranks made different numbers of calls, so the times include waiting": "各 rank 的调用次数不同，因此耗时包含等待"
"the ranks differ in their shapes, and a call has those of its largest rank":
  "各 rank 的 shape 不同，每次调用取其中最大的"
"the profile gives no shapes, so calls of different sizes may share a row":
  "profile 未给出 shape，因此不同大小的调用可能合为一行"
"the shapes vary, so calls between two powers of two share a row with their median shapes":
  "shape 不固定，因此相邻两个 2 的幂之间的调用合为一行，并给出居中的 shape"
"with one rank's profile, times include waiting for the other ranks":
  "只有一个 rank 的 profile，耗时包含等待其他 rank 的时间"
"only {ranks} are profiled, so times may include waiting for others":
  "只采集了 {ranks}，耗时可能包含等待其他 rank 的时间"
"these are parts of the calls, and are not counted again: {kernels}": "这些是调用的组成部分，不重复计入：{kernels}"
"--db is of {device}, and covers the operator, size and group of {found} of the {count} rows":
  "--db 的设备是 {device}，覆盖了 {count} 行中 {found} 行的算子、数据量和通信组"
"* marks the bytes that one rank moved over its links, where the message size is not recorded":
  "未记录消息大小时，* 表示一个 rank 在其各条链路上传输的字节数"
"no sizes for {names}: the profiler's count is not their message size":
  "{names} 没有数据量：profiler 的 count 不是它们的消息大小"
"Level0 does not record sizes and dtypes, so profile again at Level1":
  "Level0 不记录数据量和数据类型，请以 Level1 重新采集"
"this {level} profile has sizes and dtypes only in trace_view.json or the .db, so add one of those":
  "这份 {level} profile 的数据量和数据类型只在 trace_view.json 或 .db 中，请补上其中之一"
"sizes and dtypes are only in trace_view.json or the .db, of a profile at Level1 or higher":
  "数据量和数据类型只在 Level1 及以上级别的 trace_view.json 或 .db 中"
"group sizes are missing from this profile; give them with --devices":
  "这份 profile 缺少通信组大小，请用 --devices 给出"
"alltoall's sizes follow from the size of its group": "alltoall 的数据量取决于通信组的大小"
"Most of that is on {ranks}.": "空闲主要出现在 {ranks}。"
