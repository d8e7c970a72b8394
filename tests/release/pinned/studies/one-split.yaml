{
"name": "one-split",
"data": {"file": "rows.csv"},
"fixed": {"shots": 3},
"variants": {"tfidf": {"method": "tfidf"}, "whole": {"method": "./whole_model.py:WordCounts"}},
"tune": {"smoothing": {"low": 0.1, "high": 10, "log": true}},
"baseline": {"variant": "tfidf"},
"seeds": 1,
"decide": {"margin": 0.05, "most": 4},
"search": {"trials": 2}
}
