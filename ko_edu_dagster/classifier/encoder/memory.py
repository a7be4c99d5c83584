"""Recognise and report that the GPU is out of memory."""

from ko_edu_dagster.errors import KoEduError

# torch's allocator raises OutOfMemoryError. The driver and cuBLAS allocate for themselves, and raise other types.
_MESSAGE_FRAGMENTS = ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED")


class GpuMemoryError(KoEduError):
    """The GPU has too little free memory even for the smallest batch."""


def make_memory_error(subject: str) -> GpuMemoryError:
    """Return the error for a `subject`, such as the weights, that does not fit on the GPU."""
    return GpuMemoryError(
        f"The GPU has too little free memory for {subject}. Stop the other programs that `nvidia-smi` lists, "
        "or train with a smaller base_model."
    )


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` reports a failed allocation on the GPU."""
    return isinstance(error, GpuMemoryError) or any(fragment in str(error) for fragment in _MESSAGE_FRAGMENTS)
