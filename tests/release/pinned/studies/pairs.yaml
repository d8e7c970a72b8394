{
"name": "pairs",
"data": {"file": "pairs.csv", "pair": ["first", "second"]},
"fixed": {"encoder": "../encoder", "epochs": 2, "batch_size": 6, "hidden_size": 8, "shots": 4},
"variants": {"probe": {"method": "probe"}, "lora": {"method": "mlp", "train": "lora"}},
"seeds": 2
}
