{
"name": "encoders",
"data": {"train": "../train.csv", "validation": "../validation.csv", "test": "../test.csv"},
"fixed": {"method": "mlp", "hidden_size": 8, "shots": 3, "epochs": 2, "batch_size": 6, "encoder_lr": 0.01, "top_layers": 1},
"variants": {"mpnet-top": {"encoder": "../mpnet", "train": "top"}, "mpnet-lora": {"encoder": "../mpnet", "train": "lora"}, "mpnet-all": {"encoder": "../mpnet", "train": "all"}, "modernbert-top": {"encoder": "./modernbert", "train": "top"}, "modernbert-lora": {"encoder": "./modernbert", "train": "lora"}, "modernbert-all": {"encoder": "./modernbert", "train": "all"}},
"seeds": 1
}
