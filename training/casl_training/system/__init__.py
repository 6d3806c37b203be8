"""What a run needs of its machines: cores, CUDA graphs, a cluster and logs."""
