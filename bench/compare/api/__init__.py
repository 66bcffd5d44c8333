"""./run api: every public call beside PyTorch's."""
