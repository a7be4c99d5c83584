"""Score a corpus with a classifier and select the documents that pass, for the commands and the assets alike."""
