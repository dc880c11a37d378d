"""One page, top to bottom: estimate its noise, tile it, run the networks, stitch."""
