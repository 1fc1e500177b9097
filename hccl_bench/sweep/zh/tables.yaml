"In the AI CPU mode, this timing is a lower bound: it leaves out the AI CPU's work on each call.":
  "在 AI CPU 模式下，这种计时只是下限：它不包含 AI CPU 展开每次调用的耗时。"
