"cannot take part": "无法参与"
"{who} is slow: its links take {ratio} times as long as healthy ones.": "{who}较慢：其链路的耗时是正常链路的 {ratio} 倍。"
"{link} is slow in an allreduce, which takes {ratio} times as long as it should.":
  "{link}在 allreduce 中较慢，耗时是应有耗时的 {ratio} 倍。"
"It may only need more time, so try a longer --timeout.": "也可能只是需要更多时间，请尝试加大 --timeout。"
"The network is split: {sets} cannot reach each other. Only {first} can be used. Ask the network team to check the uplinks between them.":
  "网络被分割：{sets} 彼此不通，只有 {first} 可以使用。请网络团队检查它们之间的上行链路。"
"Between hosts, only devices with the same number connect. allreduce, allgather and reduce-scatter will work, but alltoall and the traffic of experts will not.":
  "主机之间只有同号设备能够互通。allreduce、allgather 和 reduce-scatter 可以运行，但 alltoall 和专家通信无法运行。"
"When all links between {sets} run at once, each keeps {share:.0%} of its bandwidth.":
  "{sets} 之间的所有链路同时运行时，每条链路保留 {share:.0%} 的带宽。"
"{sets} are each well inside, and {ratio} times slower between them.": "{sets} 各自内部正常，但它们之间的耗时是内部的 {ratio} 倍。"
"{sets} are well among themselves, and {ratio} times slower to the other hosts.":
  "{sets} 内部正常，但到其他主机的耗时是内部的 {ratio} 倍。"
"Those links reach {gb_s} GB/s, and the links inside {usual} GB/s.": "这些链路为 {gb_s} GB/s，内部链路为 {usual} GB/s。"
"It reaches {gb_s} GB/s, and a healthy one {usual} GB/s.": "实测 {gb_s} GB/s，正常值为 {usual} GB/s。"
"Small messages pass and large ones hang, so check that the MTU is the same on its ports and the switch.":
  "小消息能通过而大消息挂起，请检查其端口与交换机的 MTU 是否一致。"
"the link between hosts {one} and {other}": "主机 {one} 与 {other} 之间的链路"
"{who} is erratic: {share:.0%} of its calls take {ratio} times as long as the others. Look for lost packets.":
  "{who}时快时慢：{share:.0%} 的调用耗时是其余调用的 {ratio} 倍。请检查是否丢包。"
"Every device {what} in the same way, when it is tested alone.": "每个设备在单独测试时都同样{what}。"
"No host stands out, so none is blamed.": "没有哪台主机与众不同，因此不归咎于任何主机。"
"A link then reaches {gb_s} GB/s, and alone {usual} GB/s.": "此时每条链路为 {gb_s} GB/s，单独运行时为 {usual} GB/s。"
"{hosts} ({switch})": "{hosts}（{switch}）"
"{count:,} more sets": "另外 {count:,} 组"
"host {host}": "主机 {host} "
"The diagnosis ended during {stage}, before all tests were done.": "诊断在{stage}阶段中止，部分测试尚未完成。"
"Not checked: {what}, since {why}.": "未检查：{what}，因为{why}。"
"the rendezvous": "会合"
"the test between the switches": "跨交换机测试"
"the search": "排查"
"No healthy partner was left for it in {stage}.": "在{stage}中，没有剩下可与它配对的正常主机。"
"It did not pass {stage}, but nothing shows that the fault is its own.": "它未通过{stage}，但没有证据表明故障出在它自身。"
"The file expects RoCE, but these devices' ports are down: {devices}.": "文件要求 RoCE 可用，但这些设备的端口为 DOWN：{devices}。"
"The file expects RoCE, but the state of its ports could not be read.": "文件要求 RoCE 可用，但无法读取其端口状态。"
"Its network was not tested, since it ran alone, and these devices' RoCE ports are down: {devices}.":
  "它是单独运行的，因此网络未经测试；这些设备的 RoCE 端口为 DOWN：{devices}。"
"Its slowest link to another host reaches {found} GB/s, and the file asks for {expected}.":
  "它到其他主机的最慢链路为 {found} GB/s，而文件要求 {expected}。"
"The file has a limit for links between hosts, but no diagnosis measured one here.":
  "文件对主机间链路设有限值，但没有诊断测量过这里的链路。"
"The file has a limit for links under load, but no diagnosis loaded the links.":
  "文件对满载时的链路设有限值，但没有诊断做过满载测试。"
"When all links run at once, each keeps {share:.0%} of its bandwidth.": "所有链路同时运行时，每条链路保留 {share:.0%} 的带宽。"
"No host or link is slow among {hosts} hosts and {links}.": "{hosts} 台主机和 {links}中没有慢主机或慢链路。"
"only some pairs of hosts were timed, so one slow link can be missed": "只对部分主机对做了计时，可能漏掉单条慢链路"
"these chips have no collectives between servers, so each host was tested alone":
  "这类芯片不支持跨服务器的集合通信，因此每台主机都是单独测试的"
"It was in a group that failed.": "它所在的通信组出现故障。"
"It {symptom}.": "该主机{symptom}。"
"It is cut off from the largest set of hosts.": "它与最大的一组主机不通。"
"It is left out to clear a link.": "为避开一条链路而将它排除。"
"raised an error": "报错"
"never came": "未加入"
"could not use a device": "无法使用设备"
"differed from the others": "与其他主机不一致"
"hung": "卡死"
"gave wrong data": "数据错误"
"dropped out": "失联"
"ran slowly": "偏慢"
"came late": "迟到"
"stalled": "停顿"
"had a port that cannot connect": "有端口无法建链"
"showed a fault in npu-smi or hccn_tool": "在 npu-smi 或 hccn_tool 中显示故障"
"Note: {sentence}": "注意：{sentence}"
"{count:,} {symptom}": "{count:,} 台{symptom}"
"These are stored results between pairs of hosts, at {size} bytes. Nothing was measured.":
  "这些是已保存的主机两两测试结果，消息大小为 {size} 字节。本次没有进行测量。"
"A cell shows the slowest link between two hosts, or inside one.": "每格表示两台主机之间（或一台主机内部）最慢的链路。"
"ratio to a healthy link's time": "与正常链路的耗时比"
"Lines separate the sets of hosts.": "黑线分隔各组主机。"
"{hosts} could not be judged": "{hosts} 无法判定"
"{hosts} passed only without --strict, and will not be listed as good.": "{hosts} 仅因未使用 --strict 而通过，不会列入正常主机。"
"it was left out after the diagnosis": "诊断之后未让它参与"
"The limits for the links are not met.": "链路未达到限值。"
"The soak gave wrong data in {case}.": "长稳测试中 {case} 的数据有误。"
"The soak crashed, hung or gave an error: {error}": "长稳测试崩溃、卡住或报错：{error}"
"The file asks for a soak of {expected}, but its devices were soaked for {found}.":
  "文件要求长稳测试 {expected}，但其设备只测试了 {found}。"
"Commands that take the bad hosts out of use": "停用故障主机的命令"
"None of these was run. Check that your scheduler knows the hosts by these names.":
  "hccl-bench 没有执行其中任何一条命令。请确认调度器中的主机名与这里一致。"
"Keep one job away from them:": "让一个作业避开这些主机："
"Let their jobs finish, and start no new ones:": "让其上的作业运行完，并且不再启动新作业："
"Only mark them:": "只做标记："
"Keep new pods away from them:": "不再向这些主机调度新的 Pod："
"Also evict the pods that are running on them:": "同时驱逐其上正在运行的 Pod："
"There is no command for {hosts}, since such a name could mean other hosts.":
  "没有为 {hosts} 生成命令，因为这样的名称可能指向其他主机。"
"The fault may be on the machine that leads the job, so check that first.": "故障可能出在主导作业的机器上，请先检查它。"
"As many hosts are one way as the other, so either side may be the wrong one.": "两边的主机数量相同，因此任何一边都可能是有问题的一方。"
"A host that is alone in another rack looks the same. If this one is, give --topology.":
  "单独位于另一个机架的主机也会有同样的表现。如果属于这种情况，请提供 --topology。"
"{who} needs {ratio} times as long to copy from its host as the same device of other hosts. Look for lost PCIe lanes.":
  "{who}从主机拷贝数据的耗时是其他主机上同号设备的 {ratio} 倍。请检查 PCIe 是否降 lane。"
"{who} needs {ratio} times as long to copy from its host as the host's other devices. If that is not by design, look for lost PCIe lanes.":
  "{who}从主机拷贝数据的耗时是本机其他设备的 {ratio} 倍。如果这不是设计使然，请检查 PCIe 是否降 lane。"
"no device could copy from pinned host memory, so a slow PCIe link can be missed":
  "没有设备能从主机的锁页内存拷贝数据，可能漏掉较慢的 PCIe 链路"
"Links between sets of hosts are somewhat slower than those inside them, as between racks.":
  "各组主机之间的链路比组内链路略慢，跨机架时常见这种情况。"
"A cross marks a link that failed.": "叉号表示链路故障。"
