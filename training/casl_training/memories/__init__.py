"""Each file here is a choice of --network.memory, and names its `Memory` as MEMORY. Importing this loads no torch."""
