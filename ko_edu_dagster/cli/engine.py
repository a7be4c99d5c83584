"""`ko-edu engine`: engines are per machine, so these commands need no project."""

import json
from typing import Annotated

import typer

from ko_edu_dagster.cli.console import print_line
from ko_edu_dagster.utils.progress import format_duration

app = typer.Typer(no_args_is_help=True, help="The vLLM engines that ko-edu keeps warm on this machine.")

_NO_ENGINE = "No engine is running."


@app.command("status")
def show_status(as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False) -> None:
    """Show each GPU's engine, and who is using it."""
    from ko_edu_dagster.judge.engine.status import describe_engines

    engines = describe_engines()
    if as_json:
        print_line(json.dumps(engines, indent=1))
        return
    if not any("url" in engine for engine in engines):
        print_line(_NO_ENGINE)
    for engine in engines:
        if "url" in engine:
            print_line(f"{engine['model']} on {engine['device']}: {engine['state']}")
            print_line(f"  {engine['url']}, pid {engine['pid']}, up for {format_duration(engine['up_seconds'])}")
            usage = f"in use by {engine['used_by']}" if engine["used_by"] else "idle"
            print_line(f"  {usage}, {engine['requests_answered'] or 0:,} requests answered")
        else:
            print_line(f"The last engine on {engine['device']} ({engine['model']}) {engine['reason']}.")
            if engine["leftover_pids"]:
                print_line(f"  Processes {engine['leftover_pids']} remain; `ko-edu engine stop` terminates them.")
        print_line(f"  log: {engine['log']}")


@app.command("stop")
def stop_engines() -> None:
    """Stop every engine and free its GPU. Stored judgements are kept."""
    from ko_edu_dagster.judge.engine.runtime_directory import list_runtime_directories
    from ko_edu_dagster.utils.gpu.processes import stop_engine

    stopped = [directory for directory in list_runtime_directories() if stop_engine(directory.path)]
    if not stopped:
        print_line(_NO_ENGINE)
    for directory in stopped:
        state = directory.read_state()
        print_line(f"Stopped the engine on {state.device if state else directory.path.name}.")
        if holder := directory.gpu_lock.get_holder():
            print_line(f"  It is in use by {holder}, which will start it again. Cancel that run to keep the GPU free.")
