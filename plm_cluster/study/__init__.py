"""Opening a run's inputs: the genotypes, the samples, the markers, and each trait's design."""
