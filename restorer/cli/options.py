"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

Model = Annotated[str, Option(metavar="NAME|FILE", help="standard, fast, or a model file.")]
Engine = Annotated[
    Literal["auto", "tensorrt", "cuda", "cpu"], Option(help="auto selects the fastest that works.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that exist.")]
Json = Annotated[bool, Option("--json", help="Print one line of JSON for each file.")]
Verbose = Annotated[
    bool, Option("--verbose", help="Show tracebacks of internal errors, and the workers' stderr.")
]
REPAIR_HELP = "Also fill dust, hairs and scratches."
Repair = Annotated[bool, Option("--repair", help=REPAIR_HELP)]
RepairSensitivity = Annotated[
    float,
    Option("--repair-sensitivity", help="From 0 (fewest false repairs) to 1 (fewest misses)."),
]
RepairPolarity = Annotated[
    Literal["auto", "light", "dark"],
    Option(
        "--repair-polarity",
        case_sensitive=False,
        help="Repair only light or only dark defects, as stored in the file.",
    ),
]
RepairMaxSize = Annotated[
    int | None,
    Option(
        "--repair-max-size",
        metavar="PIXELS",
        help="Leave wider defects. A long, thin hair counts by its width.",
    ),
]
RepairModel = Annotated[
    str, Option("--repair-model", metavar="NAME|FILE", help="The model that repairs.")
]
MaskDirectory = Annotated[
    Path | None,
    Option("--masks", metavar="DIR", help="Repair exactly where these masks are white."),
]
ProtectDirectory = Annotated[
    Path | None,
    Option("--protect", metavar="DIR", help="Change no pixel where these masks are white."),
]
OutputDirectory = Annotated[
    Path, Argument(metavar="OUT", help="An output directory of restorer clean.")
]
Resume = Annotated[bool, Option("--resume", help="Continue an interrupted run.")]
