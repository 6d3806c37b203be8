"""The experiments of the CASL paper, each rerun by one command: casl-train paper NAME."""
