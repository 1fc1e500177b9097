"A step's communication and matmuls take {time} us.": "每步的通信与矩阵乘耗时为 {time} µs。"
"A step's communication and matmuls went from {base} to {new} us ({change}).":
  "每步的通信与矩阵乘耗时从 {base} µs 变为 {new} µs（{change}）。"
"A step's communication takes {time} us.": "每步通信耗时为 {time} µs。"
"A step's communication went from {base} to {new} us ({change}).": "每步通信耗时从 {base} µs 变为 {new} µs（{change}）。"
"As counted": "按场景计数"
"base (us)": "基线 (µs)"
"in a step (us)": "每步变化 (µs)"
"new (us)": "新结果 (µs)"
"Only the {count} messages that changed most are shown.": "仅显示变化最大的 {count} 条消息。"
"partial": "不完整"
"Runs with a partial step, which is never compared: {count}.": "步不完整、因而不参与比较的运行：{count} 次。"
"Since {run}, where it took {time} us, the change is {change}.": "与 {run}（{time} µs）相比，变化为 {change}。"
"This compares the run {new} with {base}.": "比较的是运行 {base} 与 {new}。"
"This figure is from the run {run}.": "数据来自运行 {run}。"
"The base counted other calls. Here it is priced with the new runs' calls_per_step.":
  "基线的调用计数不同，此处按新运行的 calls_per_step 计算。"
"The cost of a step": "每步开销"
"The step in each run": "各次运行的每步耗时"
"The step is partial, so it is not compared. Messages without a time: {base} in the base and {new} in the new runs, of {count}.":
  "该步不完整，因此不作比较。共 {count} 条消息，基线中 {base} 条、新运行中 {new} 条没有耗时数据。"
"The step is partial: {missing} of its {count} messages have no time, and the others take {time} us.":
  "该步不完整：{count} 条消息中有 {missing} 条没有耗时数据，其余消息耗时 {time} µs。"
"The steps with and without fusing include the matmuls that can be fused, one for every call of their message. No other compute is counted.":
  "融合与不融合的两种耗时都包含可融合的矩阵乘（对应消息的每次调用各计一次），不含其他计算耗时。"
"With fusing": "融合"
"Without fusing": "不融合"
