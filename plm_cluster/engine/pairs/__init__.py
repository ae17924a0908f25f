"""One engine for every test of pairs: which pairs each rank has, their tiles, and the best of them."""
