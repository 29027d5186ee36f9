"""The public routines. Each checks its arguments, and gives its results the form that NumPy or SciPy would."""
