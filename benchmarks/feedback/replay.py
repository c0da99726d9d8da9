"""The suppression of repeats at ten split points, with true verdicts and with many draws of wrong ones.

The events in the first 30% to 70% of the time get verdicts and the others are counted, and then the reverse. This
replays the events of the `feedback` benchmark's unlabelled run, and shares its cache. So it is fast, but omits the
effect of verdicts on the detectors' models.
"""

import argparse
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from itertools import product

import numpy as np

from benchmarks.feedback.experiment import (
    VERDICT_SCENARIOS,
    Experiment,
    add_experiment_options,
    create_experiments,
    find_detected_faults,
    reverse_tenth_of_verdicts,
)
from benchmarks.result_cache import print_tables
from benchmarks.scoring import count_false_alarms
from monitor.core.time import EPOCH
from monitor.feedback.repeats import find_repeats
from monitor.feedback.repository import list_samples_to_predict
from monitor.storage.database import Database

# (fraction of the time that is reviewed, whether that fraction is at the start)
_SPLITS = list(product((0.3, 0.4, 0.5, 0.6, 0.7), (True, False)))
_SCENARIO_GROUPS = {
    "true": [VERDICT_SCENARIOS["true"]],
    "a tenth wrong": [partial(reverse_tenth_of_verdicts, seed=seed) for seed in range(10)],
}


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    add_experiment_options(parser)
    for experiment in create_experiments(parser, parser.parse_args(argv)):
        print_tables({experiment.plant_set.name: list(_measure_replays(experiment))})


def _measure_replays(experiment: Experiment) -> Iterator[dict[str, object]]:
    queue = experiment.run_scenario("none")[1].set_index("id")
    labels = experiment.label_events(queue)
    with closing(Database(experiment.get_database_path("none"))) as database, database.read() as connection:
        samples = {stored.sample.id: stored.sample for stored in list_samples_to_predict(connection, all_devices=True)}
    elapsed_fractions = (queue["start"] - queue["start"].min()) / (queue["start"].max() - queue["start"].min())

    @cache
    def count_false_and_detected(*event_ids: int) -> tuple[int, int]:
        events = queue.loc[list(event_ids)]
        return count_false_alarms(experiment.truth, events), len(find_detected_faults(experiment.truth, events))

    for name, scenarios in _SCENARIO_GROUPS.items():
        counts = []
        for (reviewed_fraction, is_at_start), apply_scenario in product(_SPLITS, scenarios):
            is_reviewed = (elapsed_fractions if is_at_start else 1 - elapsed_fractions) < reviewed_fraction
            reviewed_samples = [
                replace(samples[event_id], verdict=verdict, is_confirmed=verdict == "fault", verdict_from=EPOCH)
                for event_id, verdict in apply_scenario(labels[is_reviewed])["verdict"].dropna().items()
            ]
            other_samples = [sample for sample in samples.values() if not is_reviewed.get(sample.id)]
            repeats = find_repeats(other_samples, reviewed_samples)
            test_ids = queue.index[~is_reviewed]
            queued_ids = [
                event_id for event_id in test_ids if event_id not in repeats or repeats[event_id].is_spot_check
            ]
            counts.append([*count_false_and_detected(*test_ids), *count_false_and_detected(*queued_ids)])
        false_before, detected_before, false_after, detected_after = np.array(counts).T
        yield {
            "verdicts": name,
            "replays": len(counts),
            "false alarms left": f"{false_after.sum() / false_before.sum():.0%}",
            "faults kept": f"{detected_after.sum() / detected_before.sum():.1%}",
            "fewest kept": f"{(detected_after / detected_before).min():.0%}",
        }
