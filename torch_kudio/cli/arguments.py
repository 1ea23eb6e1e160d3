"""The command's arguments."""

import argparse
import math
import os
import re
from typing import Any

from .. import __version__
from ..catalog import DEFAULT, DEFAULT_FOR_STEMS, DEFAULT_WITHOUT_REFERENCE
from ..errors import InputError
from ..evaluation.corpus.breakdowns import split_breakdowns
from ..evaluation.report.atomic import plot_format

_EXAMPLES = r"""examples:
  torch-kudio score clean/ enhanced_a/ enhanced_b/ --baseline noisy/
  torch-kudio score clean.wav enhanced.wav --metrics si_sdr,pesq --align
  torch-kudio score clean/ enhanced/ --match 'fileid_\d+' --csv per_file.csv
  torch-kudio score manifest.csv --by noise --format latex
  torch-kudio score tt/ separated/ --permute --baseline tt/mix/
  torch-kudio score musdb/test estimates/ --stems --baseline mixture
  torch-kudio score musdb/test flat/ --stems --pattern '{id}_{source}' --stem other=other+drums+bass
  torch-kudio score --no-reference enhanced/ --baseline noisy/ --html report.html

exit status: 0 done, 1 some files failed, 2 bad arguments or input, 130 interrupted"""


def parser() -> argparse.ArgumentParser:
    """The parser of `torch-kudio`."""
    top = argparse.ArgumentParser(prog="torch-kudio", description="Speech and music quality metrics for audio files.")
    top.add_argument("--version", action="version", version=f"torch-kudio {__version__}")
    commands = top.add_subparsers(dest="command", required=True)
    _add_score(commands)
    _add_show(commands)
    _add_metrics(commands)
    _add_check(commands)
    return top


def parse(argv: list[str] | None) -> argparse.Namespace:
    """The arguments, or an exit with status 2. Systems may come after options too."""
    top = parser()
    arguments, rest = top.parse_known_args(argv)
    rest_are_systems = arguments.command == "score" and not any(word.startswith("-") for word in rest)
    if rest and not rest_are_systems:
        top.error(f"unrecognized arguments: {' '.join(rest)}")
    if getattr(arguments, "worst_by", None) and arguments.worst is None and arguments.html is None:
        top.error("--worst-by goes with --worst or --html")
    if arguments.command == "score":
        arguments.systems = [*arguments.systems, *rest]
        if arguments.max_delay is not None and not arguments.align:
            top.error("--max-delay goes with --align")
        if arguments.min_correlation is not None and not arguments.align:
            top.error("--min-correlation goes with --align")
        if (arguments.pesq_mode, arguments.pesq_scale) == ("wb", "raw"):
            top.error("wideband PESQ has no raw scale; use --pesq-mode nb or --pesq-scale lqo")
    return arguments


def name_and_path(word: str) -> tuple[str | None, str]:
    """Split `NAME=PATH`. A path alone has no name, though it may hold an equals sign."""
    name, _, path = word.partition("=")
    if name and path and "/" not in name and not os.path.exists(word):
        return name, path
    return None, word


def _add_score(commands: Any) -> None:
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
    add("reference", metavar="CLEAN", help="the references: a folder, a file, a Kaldi .scp list or a manifest")
    add("systems", metavar="ENHANCED", nargs="*", help="a system's folder, file, list or column; NAME=PATH names it")
    add("--baseline", metavar="NOISY", action=_Once, help="the unprocessed files, or the system to compare with")
    _add_input_options(score.add_argument_group("input"))
    _add_metric_options(score.add_argument_group("metrics"))
    output = score.add_argument_group("output")
    _add_output_options(output)
    output.add_argument(
        "--museval-json", metavar="FOLDER", help="with --stems: write each track's frames as museval does"
    )
    _add_running_options(score.add_argument_group("running"))


def _add_input_options(group: Any) -> None:
    add = group.add_argument
    add("--strip", metavar="TEXT", action="append", default=[], help="ignore a prefix or suffix of names (repeatable)")
    add("--match", metavar="REGEX", help="pair by the part of each name that matches")
    add(
        "--pattern",
        action="append",
        default=[],
        help="read fields from the paths that match, as in '{id}_{source}'. {id} pairs files, {source} names a stem or "
        "speaker, any other field is a label for --by, and * is ignored (repeatable)",
    )
    add("--sample-rate", metavar="HZ", type=_count, action=_Once, help="convert all audio to this rate")
    add("--channel", metavar="N", type=_count, action=_Once, help="take this channel, from 0, of files with several")
    add("--mono", action="store_true", help="mix the channels, instead of scoring them apart and averaging")
    add("--align", action="store_true", help="remove each file's delay, and report it with correlation and polarity")
    add("--max-delay", metavar="SECONDS", type=_seconds, help="the largest delay that --align looks for")
    add("--min-correlation", metavar="R", type=float, help="the correlation from which --align trusts a delay (0.5)")
    add(
        "--delay",
        metavar="[SYSTEM=]SAMPLES",
        type=_delay,
        action="append",
        default=[],
        help="remove a known delay from one system or, without a name, from all and the baseline (repeatable)",
    )
    add("--permute", action="store_true", help="the folders hold sources in s1/, s2/, ..., in any order")
    add("--per-source", action="store_true", help="with --permute: a row for each source, not for each file")
    add("--stems", action="store_true", help="music: a folder for each track, with a file for each stem")
    add(
        "--stem",
        metavar="ESTIMATES=REFERENCES",
        action="append",
        default=[],
        help="with --stems: what a stem is scored against, as in other=other+guitar+piano (repeatable)",
    )
    add("--no-reference", action="store_true", help="there is no CLEAN: every path is a system, paired by name")
    add("--text", metavar="PATH", action=_Once, help="what is said, for wer and cer: a Kaldi file, a table or a folder")


def _add_metric_options(group: Any) -> None:
    add = group.add_argument
    add(
        "--metrics",
        metavar="NAMES",
        help=f"names from 'torch-kudio metrics', or MODULE:FUNCTION, with commas (default: {','.join(DEFAULT)}). "
        'A name may hold options, as in "mcd(rescale=False)". '
        f"The default is {','.join(DEFAULT_FOR_STEMS)} with --stems, "
        f"and {','.join(DEFAULT_WITHOUT_REFERENCE)} with --no-reference",
    )
    add("--pesq-mode", choices=("auto", "wb", "nb"), default="auto", help="auto is wideband from 16 kHz up")
    add("--pesq-scale", choices=("lqo", "raw"), default="lqo", help="MOS-LQO (default), or raw narrowband P.862")
    add("--silence-db", metavar="DB", type=float, help="for pes and eps: a frame below this level is silent, as in -60")

    add("--asr", metavar="MODEL", action=_Once, help="for wer and cer: a model of the Hugging Face hub, or a folder")
    add("--language", metavar="CODE", help="the spoken language (default: the recogniser guesses it for each clip)")
    add(
        "--normalizer",
        choices=("basic", "whisper_basic", "english", "none"),
        help="how wer and cer normalise the texts (default: basic)",
    )
    add("--dnsmos-weights", metavar="FOLDER", help="a folder with DNSMOS's ONNX files (default: those of speechmos)")


def _add_running_options(group: Any) -> None:
    add = group.add_argument
    add("--device", help="a device, such as cpu or cuda:1 (default: CUDA where there is one)")
    add("--workers", metavar="N", type=_count, help="processes for PESQ (default: one for each core)")
    add("--resume", action="store_true", help="go on from the rows that an interrupted run scored")


def _add_show(commands: Any) -> None:
    show = commands.add_parser(
        "show",
        help="print or convert saved results",
        description="Print, plot or convert results that --csv or --json wrote, without scoring again.",
        allow_abbrev=False,
    )
    show.add_argument("results", metavar="RESULTS", nargs="+", help="CSV or JSON files; NAME=PATH names a test set")
    show.add_argument("--metrics", metavar="NAMES", help="the columns to show, in order, with commas")
    show.add_argument("--baseline", metavar="NAME", action=_Once, help="the system that the others are compared with")
    _add_output_options(show.add_argument_group("output"))


def _add_metrics(commands: Any) -> None:
    metrics = commands.add_parser("metrics", help="list the built-in metrics", description="List the built-in metrics.")
    metrics.add_argument("--format", choices=("text", "markdown"), default="text", help="the format of the list")


def _add_check(commands: Any) -> None:
    check = commands.add_parser(
        "check",
        help="test and time the kernels on this machine",
        description="Compare every kernel with plain PyTorch, forward and backward. This also fills the kernel cache.",
    )
    check.add_argument("--device", help="a device, such as cpu or cuda:1 (default: CUDA where there is one)")
    check.add_argument("--rebuild", action="store_true", help="compile them again, whatever the cache holds")


def _add_output_options(group: Any) -> None:
    """The options that `score` and `show` share."""
    add = group.add_argument
    add("--format", choices=("text", "markdown", "latex"), default="text", help="the format of the printed table")
    add(
        "--by",
        metavar="COLUMNS",
        action="append",
        default=[],
        type=split_breakdowns,
        help="add a table by a label or sample_rate, or by several with commas. snr:0,5,10 bins a number (repeatable)",
    )
    add("--wide", action="store_true", help="a paper's table: a row for each system, with groups or stems as columns")
    add("--csv", metavar="FILE", help="write a row for each file")
    add("--json", metavar="FILE", help="write the rows, the summary, the settings and the package versions")
    add("--plot", metavar="FILE", type=_plot, help="draw the distributions: a PNG, PDF, SVG, EPS, ...")
    add("--html", metavar="FILE", help="write a page with the table and audio players for the worst files")
    add("--no-intervals", dest="intervals", action="store_false", help="leave out the confidence intervals")
    add(
        "--worst",
        metavar="N",
        type=_count,
        help="list the N worst files, also in the HTML page, which has 5 by default",
    )
    add("--worst-by", metavar="METRIC", help="the metric that ranks the files (default: the first with a direction)")


class _Once(argparse.Action):
    """Refuses an option that comes twice, of which the first would be lost."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option: str | None = None) -> None:
        if getattr(namespace, self.dest) not in (None, value):
            parser.error(f"{option} is given twice")
        setattr(namespace, self.dest, value)


def _plot(path: str) -> str:
    try:
        plot_format(path)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return path


def _seconds(word: str) -> float:
    try:
        if 0 <= float(word) < math.inf:
            return float(word)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{word!r} is not a number of seconds")


def _delay(word: str) -> tuple[str | None, int]:
    """The system, if one is named, and the samples."""
    system, _, samples = word.rpartition("=")
    if not re.fullmatch(r"[+-]?\d{1,15}", samples):
        raise argparse.ArgumentTypeError(f"{samples!r} is not a whole number of samples")
    return system or None, int(samples)


def _count(word: str) -> int:
    if not word.isdecimal():
        raise argparse.ArgumentTypeError(f"{word!r} is not a whole number")
    return int(word)
