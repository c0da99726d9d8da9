"""How well vote rules carry over: they are searched without two plant sets, and scored on those two, in rotation.

Each search starts from one rule for all detectors, so it knows nothing of the defaults.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.events.detection import PipelinesBySet, build_variant_queues
from benchmarks.scoring import compute_event_f1
from monitor.core.names import SISTERS
from monitor.pipeline.events.voting import VoteRule, cast_votes, fuse_votes
from monitor.pipeline.outputs import read_levels, read_states
from monitor.pipeline.run import DevicePipeline
from monitor.settings.models import DeviceSettings

Rules = tuple[VoteRule, ...]  # one for each of _VOTERS

_VOTERS = [name for name in DeviceSettings().voters if name != SISTERS]
_INITIAL_RULE = VoteRule(min_level=2, min_evidence=2, unconfirmed_factor=2)
_CHOICES = {"min_level": (1, 1.4, 2, 4), "min_evidence": (0.25, 1, 2, 8), "unconfirmed_factor": (1, 2, 4, 16)}
_MIN_GAIN = 0.004  # in mean F1; a smaller one is a single event on one large set
_ROUND_COUNT = 2


def measure_held_out_quality(pipelines: PipelinesBySet, truths: Mapping[Path, pd.DataFrame]) -> Iterator[dict]:
    """Yield each labelled set's F1 under the rules that were searched without it, and then their mean."""
    labelled = {path: devices for path, devices in pipelines.items() if (truths[path]["role"] == "fault").any()}
    check_events = build_variant_queues(labelled, {"checks": {"voters": ()}})

    @cache
    def compute_f1(path: Path, rules: Rules) -> float:
        spans = [span for pipeline in labelled[path] for span in _iterate_event_spans(pipeline, rules)]
        events = [*check_events[path]["checks"][["device", "start", "end"]].itertuples(index=False), *spans]
        return compute_event_f1(truths[path], pd.DataFrame(events, columns=["device", "start", "end"]))

    def search_rules(paths: Sequence[Path]) -> Rules:
        def compute_mean_f1(rules: Rules) -> float:
            return float(np.mean([compute_f1(path, rules) for path in paths]))

        rules = (_INITIAL_RULE,) * len(_VOTERS)
        for index in [*range(len(_VOTERS))] * _ROUND_COUNT:
            for field, values in _CHOICES.items():
                changed_rules = (replace(rules[index], **{field: value}) for value in values)
                best = max(((*rules[:index], rule, *rules[index + 1 :]) for rule in changed_rules), key=compute_mean_f1)
                rules = best if compute_mean_f1(best) > compute_mean_f1(rules) + _MIN_GAIN else rules
        return rules

    paths, scores = list(labelled), []
    fold_count = max(len(paths) // 2, 2)
    for fold in range(fold_count):
        held_out = paths[fold::fold_count]
        rules = search_rules([path for path in paths if path not in held_out])
        for path in held_out:
            scores.append(compute_f1(path, rules))
            yield {"held-out set": path.name, "f1": scores[-1]}
    yield {"held-out set": "mean", "f1": float(np.mean(scores))}


def _iterate_event_spans(pipeline: DevicePipeline, rules: Rules) -> Iterator[tuple[str, pd.Timestamp, pd.Timestamp]]:
    series, span, step = pipeline.series, pipeline.span, pipeline.plan.step
    votes = cast_votes([(read_levels(series, name, span), rule) for name, rule in zip(_VOTERS, rules, strict=True)])
    for interval, _ in fuse_votes(votes, read_states(series, span), step):
        yield pipeline.device, span[0] + interval.first * step, span[0] + interval.stop * step
