"""`restorer clean`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from restorer.batch.worker_launch import prespawn_worker
from restorer.cli import options
from restorer.cli.console import format_size, print_warning
from restorer.errors import ExitCode, UsageError

if TYPE_CHECKING:
    from restorer.batch.planner import Plan
    from restorer.cli.progress import RunDisplay

_DETECTION_OPTION_NAMES = {"repair_sensitivity", "repair_polarity", "repair_max_size"}


def clean(
    context: typer.Context,
    source: Annotated[Path, Argument(metavar="SCANS", help="A directory of scans, or one file.")],
    output_directory: Annotated[
        Path, Argument(metavar="OUT", help="The directory for the results.")
    ],
    model: options.Model = "standard",
    strength: Annotated[
        float, Option(help="0 changes nothing, below 1 keeps some grain, up to 2 removes more.")
    ] = 1.0,
    repair: Annotated[
        bool,
        Option("--repair/--no-repair", show_default=False, help=options.REPAIR_HELP),
    ] = False,
    repair_sensitivity: options.RepairSensitivity = 0.5,
    repair_polarity: options.RepairPolarity = "auto",
    repair_max_size: options.RepairMaxSize = None,
    repair_model: options.RepairModel = "repair",
    save_masks: Annotated[
        bool, Option("--save-masks", help="Write each scan's repair mask to OUT/restorer-masks.")
    ] = False,
    masks: options.MaskDirectory = None,
    protect: options.ProtectDirectory = None,
    format: Annotated[
        Literal["tiff", "png", "jpeg", "jp2", "webp"] | None,
        Option(case_sensitive=False, help="Convert the results."),
    ] = None,
    compression: Annotated[
        Literal["none", "deflate", "lzw", "zstd", "packbits"] | None,
        Option(case_sensitive=False, help="Compress TIFF results this way."),
    ] = None,
    quality: Annotated[
        int | None, Option(metavar="N", help="From 1 to 100, for lossy JPEG, WebP and JPEG 2000.")
    ] = None,
    max_side: Annotated[
        int | None,
        Option(metavar="PIXELS", help="Reduce results to this width and height at most."),
    ] = None,
    config_path: Annotated[
        Path | None,
        Option(
            "--config", metavar="FILE", help="Settings and rules.  [default: OUT/restorer.toml]"
        ),
    ] = None,
    overwrite: Annotated[
        bool,
        Option("--overwrite", help="Also replace retouched, accepted and untracked files in OUT."),
    ] = False,
    refresh: Annotated[
        bool, Option("--refresh", help="Redo results that older built-in weights made.")
    ] = False,
    dry_run: Annotated[
        bool,
        Option("--dry-run", help="List each file's settings and the space needed; write nothing."),
    ] = False,
    watch: Annotated[
        bool, Option("--watch", help="Keep running, and clean each scan when it is complete.")
    ] = False,
    as_json: options.Json = False,
    engine: options.Engine = "auto",
    exact: Annotated[
        bool, Option("--exact", help="On a CPU, compute in 32-bit floats, which is slower.")
    ] = False,
    tile: Annotated[int | None, Option(help="Tile size in pixels.  [default: automatic]")] = None,
    batch_size: Annotated[
        int | None, Option(help="Tiles in a batch.  [default: automatic]")
    ] = None,
    jobs: Annotated[int | None, Option(help="Cores to use.  [default: all]")] = None,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="Send the work to this Dask scheduler.")
    ] = None,
    verbose: options.Verbose = False,
) -> None:
    """Clean SCANS into OUT. Run it again to resume after an interruption."""
    arguments = dict(locals())
    is_local_run = not (watch or dry_run or cluster)
    worker_process = context.with_resource(prespawn_worker(verbose)) if is_local_run else None

    from restorer.batch.planner import Plan, Request
    from restorer.batch.rules import RUN_OPTION_NAMES, find_config, override_settings
    from restorer.batch.scheduler import run_plan
    from restorer.batch.watch import watch_directory
    from restorer.cli.progress import RunDisplay
    from restorer.settings import Settings

    if watch and dry_run:
        raise UsageError("--watch cannot be combined with --dry-run")
    explicit_options = {
        name: arguments[name] for name in RUN_OPTION_NAMES if _is_explicit(context, name)
    }

    def create_plan() -> Plan:
        config = find_config(output_directory, config_path)
        run_options: dict[str, Any] = {}
        settings = Settings()
        for layer in (dict(config.options), dict(explicit_options)):
            for name in layer.keys() & {"save_masks", "masks", "protect"}:
                run_options[name] = layer.pop(name)
            settings = override_settings(settings, layer)
        has_repair = settings.repair or any(rule.settings.get("repair") for rule in config.rules)
        if save_masks and not has_repair:
            raise UsageError("--save-masks needs --repair, which finds what the masks show")
        if not has_repair:
            for name in sorted(explicit_options.keys() & _DETECTION_OPTION_NAMES):
                print_warning(f"note: --{name.replace('_', '-')} has no effect without --repair")
        request = Request(
            source=source,
            output_directory=output_directory,
            settings=settings,
            config=config,
            overwrite=overwrite,
            refresh=refresh,
            verbose=verbose,
            **run_options,
        )
        return Plan(request)

    plan = create_plan()
    with closing(RunDisplay(plan.prefix, as_json, dry_run, watch)) as display:
        if not watch:
            plan.discover_files()
            for note in plan.list_notes():
                display.on_note(note)
        try:
            if watch:
                watch_directory(plan, create_plan, cluster, display)
            elif dry_run:
                _show_plan(plan, display)
            else:
                run_plan(plan, cluster, display, worker_process)
        except KeyboardInterrupt:
            display.close()
            if watch:
                display.print_summary(plan)
            print_warning("stopped: the same command resumes from here")
            raise
    display.print_summary(plan)
    if display.counts["failed"]:
        raise typer.Exit(ExitCode.FILE_FAILED)


def _is_explicit(context: typer.Context, name: str) -> bool:
    """Return whether an option is on the command line, even if with its default value."""
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


def _show_plan(plan: "Plan", display: "RunDisplay") -> None:
    from restorer.batch.disk_usage import estimate_output_size, get_free_space
    from restorer.batch.journal import open_journal
    from restorer.batch.messages import FileResult

    with open_journal(plan.output_root, "dry_run") as journal:
        plan.select_jobs(journal, display.on_file_done, display.on_note)
    for job in plan.jobs:
        file_result = FileResult(
            source=job.source.name,
            status="planned",
            output=job.target,
            model=job.model_names,
            settings=job.get_output_settings(),
            edits_digest=job.edits.compute_digest(),
        )
        display.on_file_done(file_result)
    needed_bytes = sum(map(estimate_output_size, plan.jobs))
    free_bytes = get_free_space(plan.output_root)
    display.print_info(
        f"space needed: about {format_size(needed_bytes)}; free: {format_size(free_bytes)}"
    )
