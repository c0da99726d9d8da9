"""The effect of verdicts on the first half of each device's history on the second half's queue.

Each scenario gives the first half's events other verdicts, and is compared with the scenario `none`. Finished runs are
cached, so an interrupted benchmark resumes.
"""

import argparse
from collections.abc import Iterator

from benchmarks.feedback.experiment import (
    VERDICT_SCENARIOS,
    Experiment,
    add_experiment_options,
    create_experiments,
    find_detected_faults,
)
from benchmarks.result_cache import print_tables
from benchmarks.scoring import count_false_alarms, score_events


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    add_experiment_options(parser)
    parser.add_argument(
        "--verdicts", nargs="+", choices=VERDICT_SCENARIOS, default=list(VERDICT_SCENARIOS), help="default: all"
    )
    options = parser.parse_args(argv)
    for experiment in create_experiments(parser, options):
        print_tables({experiment.plant_set.name: list(_measure_scenarios(experiment, options.verdicts))})


def _measure_scenarios(experiment: Experiment, scenario_names: list[str]) -> Iterator[dict[str, object]]:
    truth = experiment.second_half_truth
    _, baseline_queue = experiment.run_scenario("none")
    baseline_faults = find_detected_faults(truth, baseline_queue)
    baseline_false_count = count_false_alarms(truth, baseline_queue)
    for name in dict.fromkeys(["none", *scenario_names]):
        labels, queue = experiment.run_scenario(name)
        false_count = count_false_alarms(truth, queue)
        yield {
            "verdicts": name,
            "faults given": int((labels["verdict"] == "fault").sum()),
            "false alarms given": int((labels["verdict"] != "fault").sum()),
            "later events": int((queue["start"] >= queue["device"].map(experiment.split_times)).sum()),
            "false alarms": f"{false_count} ({false_count / max(baseline_false_count, 1):.0%})",
            "faults kept": f"{len(find_detected_faults(truth, queue) & baseline_faults)} of {len(baseline_faults)}",
            "F1": score_events(truth, queue)["f1"],
            "F1 of both halves": score_events(experiment.truth, queue)["f1"],
        }
