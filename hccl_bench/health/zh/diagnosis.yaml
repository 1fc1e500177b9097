"1 link": "1 条链路"
"A darker cell is a slower link. Grey pairs failed, or were not measured.":
  "颜色越深，链路越慢。灰色表示失败或未测量。"
"A late rank's delay lowers the bandwidth of its links. Their ratios do not include that delay.":
  "迟到 rank 的延迟会拉低其链路的带宽，耗时比中已扣除这段延迟。"
"device {number}": "设备 {number}"
"Every link, with the slowest first": "全部链路（最慢的在前）"
"fastest (GB/s)": "最快 (GB/s)"
"host {host} ({ranks})": "主机 {host}（{ranks}）"
"Links": "链路"
"links": "链路数"
"median (GB/s)": "中位数 (GB/s)"
"Nothing stands out among {ranks} ranks and {links}: no rank, host or link is slow, and no rank is late or stalls.":
  "{ranks} 个 rank 和 {links}均未见异常：没有慢 rank、慢主机或慢链路，也没有 rank 迟到或卡顿。"
"one end": "一端"
"other end": "另一端"
"rank": "rank"
"rank {rank}": "rank {rank}"
"rank {rank} (host {host}, {device})": "rank {rank}（主机 {host}，{device}）"
"ranks {ranks}": "rank {ranks}"
"slowest (GB/s)": "最慢 (GB/s)"
"The diagnosis found {count} problems.": "诊断发现 {count} 个问题。"
"the links of {ranks} were not measured; fix the stalls, then diagnose again":
  "{ranks} 的链路未测量；请先解决卡顿，再重新诊断"
"The two ends of each link sent each other {size} bytes, while other pairs did the same. The bandwidth is for one direction.":
  "每条链路的两端互发 {size} 字节，其他 rank 对也同时收发。带宽为单向带宽。"
"The {count} slowest links (the JSON output has all of them)":
  "最慢的 {count} 条链路（全部链路见 JSON 输出）"
"tier {tier} has a single link, so there is nothing to compare it to":
  "层级 {tier} 只有一条链路，没有可比较的对象"
"with two hosts, a slow host looks the same as a slow network; add a third host":
  "只有两台主机时，无法区分是主机慢还是网络慢；请增加第三台主机"
"{count:,} links": "{count:,} 条链路"
"{host} is slow: its links to other hosts take {ratio} times as long as healthy ones.":
  "{host}较慢：它到其他主机的链路耗时是正常链路的 {ratio} 倍。"
"{host}, device {device} (rank {rank})": "{host}，设备 {device}（rank {rank}）"
"{host}, rank {rank}": "{host}，rank {rank}"
"{rank} arrives {delay} ms late at collectives: the others wait {ratio} times as long as it does.":
  "{rank}进入集合通信时迟到 {delay} ms：其他 rank 的等待时间是它的 {ratio} 倍。"
"{rank} is slow: {count} of its links take {ratio} times as long as healthy ones.":
  "{rank}较慢：它有 {count} 条链路的耗时是正常链路的 {ratio} 倍。"
"{who} stalls: it stands still for {share:.0%} of the time, with no network involved, and the others run {ratio} times as much. Look for a CPU quota, or for other work on its cores.":
  "{who}存在卡顿：在不涉及网络时，它也有 {share:.0%} 的时间处于停顿，其他 rank 的有效运行时间是它的 {ratio} 倍。请检查是否有 CPU 配额，或其 CPU 核上是否有其他任务。"
