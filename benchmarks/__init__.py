"""Times sparse-attn against its peers: python -m benchmarks --help."""
