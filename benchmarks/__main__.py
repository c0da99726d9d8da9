"""The entry point of all benchmarks: `python -m benchmarks NAME [ARGUMENT]...`.

To add one, list its module in `BENCHMARKS`. The module defines `main(parser, argv)`, which adds its arguments to
`parser` and parses `argv`; its docstring is the help text. Only the selected module is imported, and nothing is
imported before it, so it can set environment variables that NumPy reads when it loads.
"""

import argparse
import sys
from importlib import import_module

PROGRAM = "python -m benchmarks"

# Name: (module in this package, summary)
BENCHMARKS = {
    "events": ("events.report", "Event quality on plant sets, with cached detector scores."),
    "fleet": ("fleet.report", "Faults that a comparison between sisters finds, also on new devices."),
    "fleet-scaling": ("fleet.scaling", "CPU time and events of the job for one large type, locally and on Dask."),
    "trends": ("trends", "The trends that Fleet would have shown in each week of a site's history."),
    "score": ("scoring", "Score exported events against a plant set's ground truth."),
    "baselines": ("baselines", "Event quality of four simple methods."),
    "feedback": ("feedback.quality", "Effect of verdicts on later false alarms and detected faults."),
    "feedback-replay": ("feedback.replay", "Suppression of repeats at many split points and with wrong verdicts."),
    "feedback-speed": ("feedback.speed", "Time of the feedback step on a large site."),
    "tuning": ("tuning", "Speed of a preview, and accuracy of previews and searches."),
    "detectors": ("detectors.run", "Speed and accuracy of the detector library."),
    "tcga": ("tcga.run", "Speed, memory and accuracy of MTAD-TCGA."),
    "tcga-gpu": ("tcga.gpu", "Check MTAD-TCGA on a CUDA GPU against the CPU."),
    "speed": ("speed.report", "Speed, size and scaling of the job, the pages and the API."),
    "ingest": ("ingest", "Speed and memory of loading CSV files."),
    "mqtt": ("mqtt", "Messages a second that the worker stores without loss."),
    "alerts": ("alerts", "Time of the alert steps on a large site."),
}


def main(argv: list[str]) -> None:
    summaries = "\n".join(f"  {name:<18}{summary}" for name, (_, summary) in BENCHMARKS.items())
    parser = create_parser(PROGRAM, f"Run a benchmark. `NAME --help` shows its arguments.\n\n{summaries}")
    parser.add_argument("name", metavar="NAME", choices=BENCHMARKS, help="one of the benchmarks above")
    name = parser.parse_args(argv[:1] or ["--help"]).name
    module = import_module(f"benchmarks.{BENCHMARKS[name][0]}")
    module.main(create_parser(f"{PROGRAM} {name}", module.__doc__), argv[1:])


def create_parser(program: str, description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=program, description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


if __name__ == "__main__":
    main(sys.argv[1:])
