"""The cases of evals: their files, and which of them are held out."""
