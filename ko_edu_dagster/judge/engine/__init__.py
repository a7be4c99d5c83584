"""Start, supervise and lease a local `vllm serve` process."""
