"""Each module measures one thing: `measure(bench)` gives its figures."""
