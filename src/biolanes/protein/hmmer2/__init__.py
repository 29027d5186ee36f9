"""The searches of HMMER 2.3.2: full Plan 7 Viterbi, with no filter. docs/hmmer2.md is the manual."""
