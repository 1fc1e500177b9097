"A curve is one collective on one group of devices, measured at several sizes.":
  "一条曲线是同一个集合通信操作在同一组设备上、按多种数据量测得的结果。"
"Bus bandwidth is the speed at which the links carried the data. Higher is better.":
  "总线带宽是链路传输数据的速度，越高越好。"
"Cases that could not run here are in the sheet 'skipped', if there are any.":
  "如果有用例无法在此运行，它们列在工作表 skipped 中。"
"column": "列"
"Each collective has a sheet with its times, its bandwidths and their charts.":
  "每个集合通信操作各有一张工作表，包含耗时、带宽和对应的图表。"
"How fast the devices exchange data": "设备之间交换数据的速度"
"How to read this workbook": "如何阅读本工作簿"
"meaning": "含义"
"size at the peak": "达到峰值的数据量"
"The first {count} are shown.": "仅显示前 {count} 条。"
"The sheet 'results' has a row for each case, and the sheet 'columns' explains its columns.":
  "工作表 results 中每个用例占一行，各列的含义见工作表 columns。"
"The sheet 'runs' says where and how everything was measured.": "工作表 runs 说明了测量的环境和方法。"
