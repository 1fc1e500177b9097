"1 case failed in the new runs, and the base runs have no time for it either":
  "新结果中有 1 个用例失败，基线中也没有它的耗时"
"A ratio above 1 means that the new runs are slower. The grey band is the threshold of {percent:g}%.":
  "比值大于 1 表示新结果更慢。灰色区域是 {percent:g}% 的阈值范围。"
"base": "基线"
"base time (µs)": "基线耗时 (µs)"
"Base: {run}": "基线：{run}"
"Cases that could not be compared": "无法对比的用例"
"Comparison": "对比"
"Curves": "曲线"
"the drift between runs is unknown; give several runs for each side, joined by commas":
  "运行之间的漂移未知；如需测量，请为每一侧提供多次运行，用逗号连接"
"failed in some of the new runs": "在部分新运行中失败"
"failed or never reached": "失败或未执行到"
"name": "名称"
"new": "新结果"
"new time (µs)": "新耗时 (µs)"
"new time / base time": "新耗时 / 基线耗时"
"New: {run}": "新结果：{run}"
"only in the base runs": "仅基线中有"
"only in the new runs": "仅新结果中有"
"past the end of the new log": "新日志在此之前已结束"
"Ratios by size": "各数据量的耗时比"
"reason": "原因"
"some database rows have an unknown timing mode; make sure that both sides used the same mode":
  "数据库中部分行的计时方式未知；请确认两侧使用了相同的计时方式"
"What else differs": "其他差异"
"what happened": "情况"
"{count:,} cases failed in the new runs, and the base runs have no time for them either":
  "新结果中有 {count:,} 个用例失败，基线中也没有它们的耗时"
"{count:,} more curves are not shown here. The JSON output has their figures.":
  "另有 {count:,} 条曲线未在此显示，其数据见 JSON 输出。"
"A curve is unsure if its change is shown neither to be within the threshold nor to be beyond it.":
  "“不确定”表示既不能证明曲线的变化在阈值之内，也不能证明它超过了阈值。"
"Measure again to get a clear answer.": "请重新测量，以得到明确的结论。"
"The base covers {hardware}.": "基线覆盖 {hardware}。"
"The comparison covers {hardware}.": "本次对比覆盖 {hardware}。"
"{cases} failed or never ran.": "有 {cases}失败或未执行。"
"In {curves}, nothing was found to be over {threshold:g}% slower.":
  "在 {curves}中，未发现变慢超过 {threshold:g}% 的情况。"
"The new runs did not measure {cases} of the base.": "基线中有 {cases}未重新测量。"
"The base has no time for {cases}.": "有 {cases}在基线中没有耗时。"
"{cases} failed in some of the new runs.": "有 {cases}在部分新运行中失败。"
"The time rose by more than that in {cases}, but noise can explain it. --strict does not pass this.":
  "有 {cases}的耗时增幅超过了该阈值，但可以用噪声解释。使用 --strict 时这种情况不会通过。"
