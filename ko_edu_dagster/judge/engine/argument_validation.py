"""Reject arguments and variables that would expose the engine, change its GPU or enable telemetry."""

import re
from collections.abc import Iterable, Mapping

HOST = "127.0.0.1"

REQUIRED_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_DO_NOT_TRACK": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # The internal sockets of vLLM and torch otherwise bind to the machine's external address.
    "VLLM_HOST_IP": HOST,
    "VLLM_LOOPBACK_IP": HOST,
    "VLLM_DP_MASTER_IP": HOST,
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    # CUDA then numbers the GPUs as NVML does.
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    # setproctitle otherwise overwrites the environment, which holds the process marker.
    "SPT_NOENV": "1",
}

_SERVER_HINT = 'the engine is restricted to loopback with an API key and no telemetry; use kind = "server"'
_RESERVED_FLAGS = {
    flag: remedy
    for flags, remedy in [
        ("--model --served-model-name --revision", "set `model` and `revision` in [judge]"),
        ("--config", "list the file's options in `args`"),
        ("--hf-token", "every user can read a command line, so set HF_TOKEN in the environment"),
        ("--disable-log-stats", "the engine's progress is read from its statistics"),
        ("--host --port --uds --api-key --grpc --grpc-port --headless --ssl-keyfile --ssl-certfile", _SERVER_HINT),
        ("--master-addr --nnodes -n --distributed-executor-backend --otlp-traces-endpoint", _SERVER_HINT),
        ("--data-parallel-address -dpa --data-parallel-backend -dpb", _SERVER_HINT),
        ("--kv-events-config --kv-transfer-config --ec-transfer-config", _SERVER_HINT),
    ]
    for flag in flags.split()
}
_RESERVED_VARIABLES = {
    **dict.fromkeys([*REQUIRED_ENVIRONMENT, "VLLM_API_KEY"], _SERVER_HINT),
    "CUDA_VISIBLE_DEVICES": "choose the GPU with `gpu`",
}


def parse_flag_name(argument: str) -> str:
    """Normalise `argument` as vLLM does: `--api_key=x` to `--api-key`, `--a.b` to `--a`, and a value to nothing."""
    return re.split(r"[=.]", argument, maxsplit=1)[0].replace("_", "-") if argument.startswith("-") else ""


def check_arguments(arguments: Iterable[str]) -> None:
    """Raise ValueError if `arguments` holds a reserved flag."""
    for name in map(parse_flag_name, arguments):
        for flag, remedy in _RESERVED_FLAGS.items():
            # vLLM accepts any unambiguous abbreviation.
            if len(name) > 1 and flag.startswith(name):
                raise ValueError(f"{name} cannot be passed to vLLM: {remedy}")


def check_environment(variables: Mapping[str, str]) -> None:
    """Raise ValueError if `variables` changes a reserved variable."""
    for name, value in variables.items():
        if name in _RESERVED_VARIABLES and value != REQUIRED_ENVIRONMENT.get(name):
            raise ValueError(f"{name} cannot be set for vLLM: {_RESERVED_VARIABLES[name]}")
