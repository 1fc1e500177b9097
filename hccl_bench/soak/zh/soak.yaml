"A longer list, of {count} events": "更长的列表（{count} 个事件）"
"A stall is a call, or a pause between two calls, that takes over {factor} times as long as usual, and at least {seconds} s longer.":
  "卡顿是指一次调用或两次调用之间的间隔超过通常耗时的 {factor} 倍，且至少多出 {seconds} 秒。"
"All {calls} calls gave right results in {time}.": "{time} 内共调用 {calls} 次，结果全部正确。"
"Calls of {curve}": "{curve} 的调用"
"crash, hang or error": "崩溃、挂死或报错"
"drift": "漂移"
"Events": "事件"
"No call was checked.": "没有任何调用经过校验。"
"one case": "单个用例"
"rank {n}": "rank {n}"
"ranks {n}": "rank {n}"
"ratio to the time at the start": "与开始时耗时之比"
"slowest call (us)": "最慢一次 (µs)"
"Soak test: {name}": "长稳测试：{name}"
"stall": "卡顿"
"stalls": "卡顿次数"
"The drift is how much longer a call took in the last quarter of the soak than in the first.":
  "漂移是长稳测试最后四分之一时段的调用耗时比最初四分之一时段增加的比例。"
"the median of the cases": "各用例的中位数"
"The plot shows the median time of a call, by rank 0's clock. Throttling shows as a lasting rise.":
  "图中是单次调用耗时的中位数，以 rank 0 的时钟为准。降频表现为耗时持续升高。"
"The soak has not run its full time.": "长稳测试未跑满设定的时长。"
"There are {total} events in all, and these are the first of each kind. The page and the journal list more.":
  "共 {total} 个事件，这里列出每类中最早的几个。页面和运行日志中有更多记录。"
"time of day, starting on {date}": "时刻（从 {date} 起）"
"wrong result": "结果错误"
"wrong results": "错误次数"
"{time} fault: {detail}": "{time} 故障：{detail}"
"{time} stall on all ranks in {case}: it took {stall} ms, and {usual} ms is usual":
  "{time} 所有 rank 在 {case} 中卡顿：耗时 {stall} ms，通常为 {usual} ms"
"{time} stall on {ranks} ({hosts}) in {case}: the others waited {stall} ms, and {usual} ms is usual":
  "{time} {ranks}（{hosts}）在 {case} 中卡顿：其他 rank 等待了 {stall} ms，通常为 {usual} ms"
"{time} wrong result on {ranks} ({hosts}) in {case}: {detail}":
  "{time} {ranks}（{hosts}）在 {case} 中结果错误：{detail}"
"{wrong} of {calls} calls gave wrong results in {time}.":
  "{time} 内共调用 {calls} 次，其中 {wrong} 次结果错误。"
"The ranks crashed, hung or gave an error {faults} times.": "崩溃、挂死或报错共 {faults} 次。"
"The ranks crashed, hung or gave an error once.": "出现了一次崩溃、挂死或报错。"
"The ranks stalled {stalls} times.": "卡顿共 {stalls} 次。"
"The ranks stalled once.": "出现了一次卡顿。"
"Nothing stalled, hung or crashed.": "没有卡顿、挂死或崩溃。"
"The calls of each case": "各用例的调用"
