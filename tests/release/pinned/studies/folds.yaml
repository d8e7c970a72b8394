{
"name": "folds",
"data": {"file": "rows.csv", "folds": 3, "tests": {"further": "further.csv"}},
"fixed": {"encoder": "../encoder", "epochs": 2, "batch_size": 6, "hidden_size": 8, "shots": 3},
"variants": {"prototype": {"method": "prototype"}, "mlp": {"method": "mlp"}},
"tune": {"lr": {"low": 0.001, "high": 0.03, "log": true}},
"baseline": {"variant": "prototype"},
"seeds": 1,
"decide": {"margin": 0.05, "most": 4},
"search": {"trials": 2}
}
