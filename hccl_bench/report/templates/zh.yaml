# The Chinese of each phrase on a page.
"Summary": "摘要"
