"""Whether verdicts hold, on many made-up data sets whose truth is known."""
