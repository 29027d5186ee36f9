from biolanes.markov.decoding import viterbi as viterbi
from biolanes.markov.smoothing import forward as forward
from biolanes.markov.smoothing import posteriors as posteriors
from biolanes.markov.training import Fit as Fit
from biolanes.markov.training import baum_welch as baum_welch
