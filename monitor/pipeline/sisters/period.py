"""The detector `sisters` for one device and period: it stores the week's sample, and applies the week's references."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from monitor.core import names
from monitor.core.arrays import Floats
from monitor.core.models import StoredModel
from monitor.core.time import WEEK, floor_time
from monitor.detectors.base import Explanation
from monitor.pipeline.cache import ModelCache
from monitor.pipeline.outputs import SCORE_COLUMNS
from monitor.pipeline.plan import Plan
from monitor.pipeline.preprocessing.inputs import Inputs
from monitor.pipeline.preprocessing.profile import Profile
from monitor.pipeline.preprocessing.resampling import Hourly
from monitor.pipeline.quantization import quantize_contributions, quantize_scores
from monitor.pipeline.sisters.references import REFERENCES_ADAPTER
from monitor.pipeline.sisters.samples import take_sample
from monitor.pipeline.sisters.scoring import SisterScores, score_deviations, score_new_device


@dataclass(frozen=True)
class SisterPeriod:
    """`hourly` and `inputs` cover the period that begins at `start`, and INPUT_CONTEXT before it."""

    plan: Plan
    models: ModelCache
    profile: Profile
    hourly: Hourly
    inputs: Inputs
    start: datetime

    def update_sample(self, first_changed_hour: datetime) -> None:
        """Take the week's sample if it is missing, or if the hours before the week may have changed."""
        training_span = self.plan.get_training_span(self.start)
        if self.start != floor_time(self.start, WEEK) or self.profile.learning or not training_span:
            return
        if first_changed_hour == self.start or not self._find_model(names.SISTERS):
            data = take_sample(self.inputs, self.profile, self.start, self.plan.get_settings_at(self.start)).to_bytes()
            self.models.fitted.append(StoredModel(names.SISTERS, self.start, *training_span, "", data))

    def compute_series(self) -> dict[str, tuple[Floats, list[str]]]:
        """Return the table and the columns of each series, by name. They have no columns if nothing was scored."""
        scores = self._score()
        threshold = self.plan.get_settings_at(self.start).get_threshold_factor(names.SISTERS)
        levels = np.fmax.reduce(scores.levels, axis=1, initial=np.nan)
        explanation = Explanation(levels, np.nan_to_num(scores.levels))
        score_table = np.column_stack([quantize_scores(explanation, threshold), levels * 0 + threshold])
        contributions = quantize_contributions(explanation, threshold) if scores.signals else scores.levels
        assert contributions is not None
        tables = {
            names.SISTERS: (score_table, SCORE_COLUMNS),
            names.get_contributions_name(names.SISTERS): (contributions, scores.signals),
            names.get_expected_name(names.SISTERS): (scores.expected, scores.signals),
            names.SISTER_PROBLEMS: (scores.problems, scores.signals),
        }
        return {
            name: (table[:, :0], []) if np.isnan(table).all() else (table, columns)
            for name, (table, columns) in tables.items()
        }

    def _score(self) -> SisterScores:
        model, settings = self._find_model(names.SISTER_REFERENCES), self.plan.get_settings_at(self.start)
        references = REFERENCES_ADAPTER.validate_json(model.data) if model else []
        if references and references[0].deviations:
            return score_deviations(references[0], self.inputs, settings, self.plan.labels)
        return score_new_device(references, self.hourly, settings)

    def _find_model(self, name: str) -> StoredModel | None:
        """Unlike a detector's model, a sample or a reference is valid for its own week only."""
        week = floor_time(self.start, WEEK)
        model = self.models.get_latest(name, week)
        return model if model and model.effective == week else None


def wrap_references(week: datetime, references: bytes) -> StoredModel:
    """Return `Comparison.references` in the form in which a `ModelCache` passes them to `SisterPeriod`."""
    return StoredModel(names.SISTER_REFERENCES, week, week, week, "", references)
