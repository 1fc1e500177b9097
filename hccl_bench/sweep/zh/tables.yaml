"In the AI CPU mode, this timing is a lower bound: it leaves out the AI CPU's work on each call.":
  "在 AI CPU 模式下，这种计时只是下限：它不包含 AI CPU 展开每次调用的耗时。"
"slowest rank": "最慢的 rank"
"slowest: the time of the slowest rank divided by the median. Its number follows the @.": "最慢的 rank：其耗时除以中位数，@ 之后是 rank 编号。"
