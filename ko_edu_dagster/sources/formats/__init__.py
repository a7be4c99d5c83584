"""One module per input format. `registry.InputFormat` documents the functions that a module defines."""
