"""The command's arguments."""

import argparse
import math

from .. import __version__

_EXAMPLES = r"""examples:
  torch-kudio score clean/ enhanced_a/ enhanced_b/ --baseline noisy/
  torch-kudio score clean.wav enhanced.wav --metrics si_sdr,pesq --align
  torch-kudio score clean/ enhanced/ --match 'fileid_\d+' --csv per_file.csv
  torch-kudio score manifest.csv --by noise --format latex

exit status: 0 done, 1 some files failed, 2 bad arguments or input, 130 interrupted"""


def parser() -> argparse.ArgumentParser:
    """The parser of `torch-kudio`."""
    top = argparse.ArgumentParser(prog="torch-kudio", description="Speech and music quality metrics for audio files.")
    top.add_argument("--version", action="version", version=f"torch-kudio {__version__}")
    commands = top.add_subparsers(dest="command", required=True)

    score = commands.add_parser(
        "score",
        help="score systems against references",
        description="Score the audio files of one or more systems against their references.",
        usage="torch-kudio score CLEAN [ENHANCED ...] [--baseline NOISY] [options]",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = score.add_argument
    add("reference", metavar="CLEAN", help="the references: a folder, a file, a Kaldi .scp list or a CSV manifest")
    add("systems", metavar="ENHANCED", nargs="*", help="a system's folder, file, list or column; NAME=PATH names it")
    add("--baseline", metavar="NOISY", help="the unprocessed files, or the system that the others are compared with")

    add = score.add_argument_group("input").add_argument
    add("--strip", metavar="TEXT", action="append", default=[], help="ignore a prefix or suffix of names (repeatable)")
    add("--match", metavar="REGEX", help="pair by the part of each name that matches")
    add("--mono", action="store_true", help="mix the channels, instead of scoring them apart and averaging")
    add("--align", action="store_true", help="remove each file's delay, and report it with correlation and polarity")
    add("--max-delay", metavar="SECONDS", type=_seconds, help="the largest delay that --align looks for")
    add("--permute", action="store_true", help="the folders hold sources in s1/, s2/, ..., in any order")

    add = score.add_argument_group("metrics").add_argument
    add(
        "--metrics",
        metavar="NAMES",
        help="separated by commas (default: snr,si_sdr,segsnr,sdi,pesq,stoi,estoi,sdr, with pesq if it is installed; "
        "also pes,eps,csig,cbak,covl,ssnr)",
    )
    add("--pesq-mode", choices=("auto", "wb", "nb"), default="auto", help="auto is wideband from 16 kHz up")
    add("--pesq-scale", choices=("lqo", "raw"), default="lqo", help="MOS-LQO (default), or raw narrowband P.862")

    _add_output(score)

    add = score.add_argument_group("running").add_argument
    add("--device", help="such as cpu or cuda:1 (default: CUDA where there is one)")
    add("--workers", metavar="N", type=_count, help="processes for PESQ (default: one for each core)")
    add("--resume", action="store_true", help="go on from the rows that an interrupted run scored")

    show = commands.add_parser(
        "show",
        help="print or convert saved results",
        description="Print, plot or convert results that --csv or --json wrote, without scoring again.",
        allow_abbrev=False,
    )
    show.add_argument("results", metavar="RESULTS", help="a CSV or JSON file of results")
    show.add_argument("--baseline", metavar="NAME", help="the system that the others are compared with")
    _add_output(show)
    return top


def parse(argv: list[str] | None) -> argparse.Namespace:
    """The arguments, or an exit with status 2. Systems may come after options too."""
    top = parser()
    arguments, rest = top.parse_known_args(argv)
    if rest and (arguments.command != "score" or any(word.startswith("-") for word in rest)):
        top.error(f"unrecognized arguments: {' '.join(rest)}")
    if arguments.command == "score":
        arguments.systems = [*arguments.systems, *rest]
        if arguments.max_delay is not None and not arguments.align:
            top.error("--max-delay goes with --align")
        if (arguments.pesq_mode, arguments.pesq_scale) == ("wb", "raw"):
            top.error("wideband PESQ has no raw scale; use --pesq-mode nb or --pesq-scale lqo")
    return arguments


def _add_output(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("output").add_argument
    add("--format", choices=("text", "markdown", "latex"), default="text", help="of the table on standard output")
    add(
        "--by",
        metavar="COLUMNS",
        action="append",
        default=[],
        type=lambda columns: columns.split(","),
        help="add a table by a manifest's column, or by several with commas (repeatable)",
    )
    add("--csv", metavar="FILE", help="write a row for each file")
    add("--json", metavar="FILE", help="write the rows, the summary, the settings and the package versions")
    add("--plot", metavar="FILE", help="write a PNG of the distributions")


def _seconds(word: str) -> float:
    try:
        if 0 <= float(word) < math.inf:
            return float(word)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{word!r} is not a number of seconds")


def _count(word: str) -> int:
    if not word.isdecimal():
        raise argparse.ArgumentTypeError(f"{word!r} is not a whole number")
    return int(word)
