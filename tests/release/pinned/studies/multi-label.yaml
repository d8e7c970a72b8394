{
"name": "multi-label",
"data": {"file": "several.csv", "several_labels": "multi"},
"fixed": {"encoder": "../encoder", "epochs": 2, "batch_size": 6, "hidden_size": 8, "shots": 4},
"variants": {"probe": {"method": "probe"}, "mlp": {"method": "mlp"}, "prototype": {"method": "prototype"}},
"seeds": 2
}
