"""One module for each of HMMER's programs. The commands and the library calls share them."""
