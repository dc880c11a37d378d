"""Clean images, user-supplied pairs, and the batches that are sampled from them."""
