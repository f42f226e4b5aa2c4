"""Files to a table of texts and labels; splits; audit; named corpora."""
