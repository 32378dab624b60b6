"""Whether a GPU's carry-less multiply can be used."""
