"""How much a tuning loses by its choice of winner, replayed on tables of real trials."""
