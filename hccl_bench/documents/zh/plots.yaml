"This plot could not be drawn: {cause}": "无法绘制此图：{cause}"
