NAMES = [
    "<script>alert(1)</script>",
    '../"><img src=x onerror=alert(3)>',
    "_a|b $\\undefined^$",
    "=50% & {{ 7*7 }}",
]
