"; ": "；"
"A dashed line marks the first run after a lasting change.":
  "虚线标出跳变后的第一次运行。"
"A lasting change at {run}, {date}": "跳变：{run}，{date}"
"At {run}, {changes}.": "在运行 {run} 中，{changes}。"
"cases": "用例数"
"change": "耗时变化"
"Curves over time": "曲线随时间的变化"
"History": "历史趋势"
"No curve has the {count} runs that it takes to find a lasting change.":
  "发现跳变至少需要 {count} 次运行，没有曲线达到这个次数。"
"No curve of {run} can be judged, because a curve needs {count} earlier runs.":
  "{run} 的曲线都无法判定，因为每条曲线需要 {count} 次更早的运行。"
"No recorded version, setting, host or tag changed there.":
  "该处记录的版本、设置、主机和标签都没有变化。"
"ratio to the median time": "与耗时中位数之比"
"remarks and tags": "备注与标签"
"run": "运行"
"Runs": "运行列表"
"Since the run before it, {changes}.": "与上一次运行相比，{changes}。"
"The newest run: {run}, {date}": "最新一次运行：{run}，{date}"
"The times show only that the change came somewhere from run {first} to run {last}.":
  "仅凭耗时，只能确定跳变发生在运行 {first} 到 {last} 之间。"
"too few runs": "运行次数不足"
"usual drift": "正常漂移"
"{count:,} failed": "{count:,} 个失败"
"{count:,} more curves are not plotted.": "另有 {count:,} 条曲线未绘制。"
"{count:,} wrong": "{count:,} 个数据错误"
"{name} went from {old} to {new}": "{name} 从 {old} 变为 {new}"
"{sizes} ({size} usually takes {time} µs)": "{sizes}（{size} 通常耗时 {time} µs）"
"* This change is against the baseline, which begins with the run {run}.":
  "* 此变化是相对于基线而言的，基线从运行 {run} 开始。"
"If a change is intended, accept it with --baseline and the first run that shows it.":
  "如果变化符合预期，请用 --baseline 指定出现该变化的第一次运行，以接受它。"
"The newest run covers {hardware}.": "最新一次运行覆盖 {hardware}。"
"The run ended with this error: {error}": "该运行因以下错误而结束：{error}"
"To join runs whose hosts differ, give each the same tag, such as cluster=east.":
  "如需合并主机不同的运行，请给它们加上相同的标签，例如 cluster=east。"
"absent": "缺失"
"{run} is the baseline, so only later runs can be judged.":
  "{run} 就是基线，因此只能判定之后的运行。"
"The time of {curve} changed by {change} at the run {run}, and stayed there.":
  "{curve} 的耗时从运行 {run} 起持续变化了 {change}。"
"In all, {curves} had a lasting change.": "共有 {curves}出现跳变。"
"In {runs}, no curve had a lasting change of more than {threshold:g}%.":
  "在 {runs}中，没有曲线出现超过 {threshold:g}% 的跳变。"
"For {curves}, there are too few runs to tell.": "有 {curves}的运行次数太少，无法判断。"
"Nothing in the newest run, {run}, was found to be slower than before.":
  "最新一次运行 {run} 中未发现变慢。"
"In {curves}, sizes that earlier runs measured are missing.": "有 {curves}缺少以往测过的数据量。"
"It is too early to judge {curves}.": "有 {curves}新增不久，尚无法判定。"
"The newest run has wrong data in {curves}.": "在最新一次运行中，{curves} 的数据错误。"
"The newest run failed in {curves}.": "在最新一次运行中，{curves} 失败。"
"The figures of {runs} were measured on the CPU.": "{runs} 的数据是在 CPU 上测得的。"
