"95% interval": "95% 置信区间"
"A positive margin means that the result is better than its limit.":
  "裕量为正表示结果优于限值。"
"A requirement passes only if the whole interval meets its limit.":
  "只有整个置信区间都满足限值，验收项才算通过。"
"A row that has no interval is judged by its measured value.":
  "没有置信区间的行按实测值判定。"
"Acceptance": "验收"
"algorithm bandwidth of at least {limit} GB/s": "算法带宽不低于 {limit} GB/s"
"at least {limit}% of the nominal bandwidth": "不低于标称带宽的 {limit}%"
"bus bandwidth of at least {limit} GB/s": "总线带宽不低于 {limit} GB/s"
"Diagnosis of {run}": "{run} 的诊断"
"Each measurement ({shown:,} of {total:,})": "各项测量结果（共 {total:,} 项，列出 {shown:,} 项）"
"FAIL": "不通过"
"host": "主机"
"Hosts": "主机"
"it failed ({reason})": "它运行失败（{reason}）"
"it has no bus bandwidth; use min_algbw_gb_s or max_time_us":
  "它没有总线带宽；请改用 min_algbw_gb_s 或 max_time_us"
"it ran on the CPU, and nominal figures describe other hardware":
  "它在 CPU 上运行，而标称值描述的是其他硬件"
"it was skipped ({reason})": "它被跳过（{reason}）"
"margin": "裕量"
"No diagnosis was run, so single links were not examined.":
  "未运行诊断，因此没有逐条检查链路。"
"no group of this size ran within this host": "该主机内没有运行过此规模的通信组"
"none": "无"
"PASS": "通过"
"requirement": "验收项"
"Requirement {number}: {explanation}": "验收项 {number}：{explanation}"
"Requirements": "验收项"
"Save the requirements as {file}.": "将验收项保存为 {file}。"
"Some times are the host's time to launch the calls, so the links may be faster.":
  "部分耗时是主机下发调用的时间，因此链路实际可能更快。"
"The data of some rows was not checked.": "部分行的数据未经校验。"
"The diagnosis did not finish.": "诊断未完成。"
"the nearest size in the runs is {size} ({exact} bytes)":
  "运行结果中最接近的数据量是 {size}（{exact} 字节）"
"the run ended first": "运行提前结束"
"the runs have no row of this collective on this number of devices":
  "运行结果中没有该集合通信在此设备数下的数据"
"the runs have this case only with another {column} ({values})":
  "运行结果中该用例的 {column} 取值不同（{values}）"
"There are {count:,} more.": "另有 {count:,} 条。"
"These are stored results. This command measures the requirements again.":
  "以上是已保存的结果。下面的命令会重新测量这些验收项。"
"time of at most {limit} us": "耗时不超过 {limit} µs"
"What failed": "未通过的原因"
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
"{met} of {total}": "{met} / {total}"
"{requirement} (the worst of {count})": "{requirement}（{count} 项中最差的一项）"
"--strict needs a diagnosis of every host.": "--strict 要求每台主机都经过诊断。"
"The file expects {expected} devices on each host, but the number in the runs is {found}.":
  "文件要求每台主机有 {expected} 个设备，运行结果中为：{found}。"
"The file expects {expected} hosts, but the runs have {found}.":
  "文件要求 {expected} 台主机，运行结果中有 {found} 台。"
"No diagnosis was run, and --strict needs one.":
  "未运行诊断，而 --strict 需要诊断。"
"No requirement was measured on it.": "该主机上没有测量任何验收项。"
"Not every device was measured: {hosts}.": "并非所有设备都经过测量：{hosts}。"
"The cluster is not the one that the file expects.":
  "集群与文件的要求不符。"
"The file expects this host, but no requirement was measured on it.":
  "文件要求有该主机，但其上没有测量任何验收项。"
"The file expects this host, but no run is from it.":
  "文件要求有该主机，但没有来自它的运行结果。"
"The file expects {name} {expected}, but it is {found}.":
  "文件要求 {name} 为 {expected}，实际为 {found}。"
"The file expects {name} {expected}, but the run does not record this version.":
  "文件要求 {name} 为 {expected}，但运行结果未记录该版本。"
"The hosts differ in {name}: {values}.": "各主机的 {name} 不一致：{values}。"
"The log {log} holds no result: {error}": "日志 {log} 中没有结果：{error}"
"The other {count:,} hosts, which passed": "其余 {count:,} 台主机（均已通过）"
"The verdict covers {devices}.": "结论覆盖 {devices}。"
"They also differ in {names}.": "{names} 也不一致。"
"cause, or weakest requirement": "原因或最差的验收项"
"not recorded": "未记录"
"not set": "未设置"
"only a stand-in of other calls ran; to accept that, add 'algorithm: composed'":
  "只运行了由其他调用组合而成的替代实现；如果可以接受，请加上 'algorithm: composed'"
"the nominal bandwidth of its tier is not known; add 'config' to the file":
  "其层级的标称带宽未知；请在文件中加上 'config'"
"the runs do not say which host they are from; import the logs with --per-host":
  "运行结果未注明来自哪台主机；导入日志时请加上 --per-host"
"the runs have this case only across hosts": "运行结果中该用例只有跨主机的数据"
"the runs lack {count} more": "另有 {count} 台没有运行结果"
"their number of devices": "设备数"
"this host has too few devices in the job ({count})":
  "该主机参与作业的设备不足（{count} 个）"
"{case} in {run}": "{case}（运行 {run}）"
"{hosts} did not": "{hosts} 未通过"
"{host} with {count} of {total}": "{host} 的 {total} 个设备中测量了 {count} 个"
"{host} without device {numbers}": "{host} 缺少设备 {numbers}"
"{names} and {last}": "{names} 和 {last}"
"The host {host} passed.": "主机 {host} 通过。"
"The host {host} did not pass.": "主机 {host} 未通过。"
"{passed} of {total} hosts passed": "共 {total} 台主机，通过 {passed} 台"
"{sentence}.": "{sentence}。"
"{value} on {hosts}": "{hosts} 为 {value}"
"No result was found in {logs}.": "{logs} 中没有结果。"
"The diagnosis found {count} problems.": "诊断发现了 {count} 个问题。"
"The diagnosis found a problem.": "诊断发现了一个问题。"
"{cases} of a similar kind had to be set aside.":
  "另有 {cases}与验收项相似，但未予采用。"
"The requirement is not met.": "验收项未达标。"
"The requirement is met.": "验收项已达标。"
"All {total} requirements are met.": "全部 {total} 个验收项均已达标。"
"Of {total} requirements, number {names} is not met.":
  "共 {total} 个验收项，未达标的是 {names}。"
"Of {total} requirements, numbers {names} are not met.":
  "共 {total} 个验收项，未达标的是 {names}。"
"The measuring failed or ended early in {runs}.": "运行 {runs} 失败或提前结束。"
"The verdict does not use {runs}.": "结论未采用运行 {runs}。"
"Each link reaches at least {limit:g} GB/s.": "每条链路都达到 {limit:g} GB/s 以上。"
"The soak of {time} was passed.": "{time} 的长稳测试已通过。"
"The soak was not passed.": "长稳测试未通过。"
"The versions are as the file expects: {names}.": "以下版本与文件的预期一致：{names}。"
"Every RoCE port is up.": "所有 RoCE 端口均已连通。"
"the limit is for several hosts, and only one took part": "该限值针对多台主机，而只有一台主机参与"
