"""The HTML reports of a comparison, a study and a ranking."""
